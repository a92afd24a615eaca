// The input is a list of runs, one for each index before `dim`. The output has
// the runs of all micro-batches side by side.
#include "runtime/kernels/cpu/Collect.h"

#include "runtime/kernels/Contracts.h"
#include "runtime/kernels/cpu/Tasks.h"

namespace hpc::cpu {
namespace {

class Collect final : public Kernel {
public:
  Collect(Context &context, const TensorView &input, const TensorView &out,
          int dim)
      : context(context), from(static_cast<const std::byte *>(input.data)),
        to(static_cast<std::byte *>(out.data)),
        bytes(byteCount(input.dtype, input.shape)),
        runBytes(byteCount(input.dtype, std::span(input.shape).subspan(dim))),
        microbatches(bytes == 0 ? 0 : out.shape[dim] / input.shape[dim]),
        tasks(streamingTasks(context.team, 2 * bytes)) {}

  void run() override {
    if (bytes == 0)
      return;
    contract::checkMicrobatch(context.microbatch, microbatches);
    context.team.forEach(tasks, [this](int64_t task, int) {
      copy(bytes * task / tasks, bytes * (task + 1) / tasks);
    });
  }

private:
  void copy(int64_t begin, int64_t end) const {
    for (int64_t index = begin / runBytes; begin < end; ++index) {
      int64_t offset = begin - index * runBytes;
      int64_t count = std::min(runBytes - offset, end - begin);
      int64_t slot = index * microbatches + context.microbatch;
      std::memcpy(to + slot * runBytes + offset, from + begin, count);
      begin += count;
    }
  }

  Context &context;
  const std::byte *from;
  std::byte *to;
  int64_t bytes, runBytes, microbatches, tasks;
};

} // namespace

std::unique_ptr<Kernel> prepareCollect(Context &context,
                                       const TensorView &input,
                                       const TensorView &out, int dim) {
  contract::checkCollect(input, out, dim);
  return std::make_unique<Collect>(context, input, out, dim);
}

} // namespace hpc::cpu
