// oneDNN asks OpenMP how many threads to use. The thread team brings the
// parallelism, so the answer must be one.
#pragma once

namespace hpc::cpu {

/// Lets the OpenMP runtime set up the calling thread, which allocates, and
/// undoes the side effects of that.
void attachToOpenMp();

/// While it lives, OpenMP gives the calling thread no helpers. The old count
/// comes back afterwards, since the LibTorch plug-in shares it.
class SerialOpenMp {
public:
  SerialOpenMp();
  SerialOpenMp(const SerialOpenMp &) = delete;
  SerialOpenMp &operator=(const SerialOpenMp &) = delete;
  ~SerialOpenMp();

private:
  int previous;
};

} // namespace hpc::cpu
