// A generated kernel computes independent rows, so any split of them gives the
// same bits. Each task is a contiguous range.
#include "runtime/kernels/cpu/Generated.h"

#include "runtime/kernels/cpu/Tasks.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>

namespace hpc::cpu {
namespace {

using Function = void(void *const *operands, const int64_t *coordinates,
                      int64_t begin, int64_t end);

class Generated final : public Kernel {
public:
  Generated(Context &context, Function *function, int64_t rows,
            std::span<const TensorView> operands,
            std::span<const int64_t> coordinates)
      : context(context), function(function), rows(rows),
        coordinates(coordinates.begin(), coordinates.end()) {
    int64_t bytes = 0;
    for (const TensorView &operand : operands) {
      addresses.push_back(operand.data);
      bytes += byteCount(operand.dtype, operand.shape);
    }
    tasks = std::min(rows, streamingTasks(context.team, bytes));
    this->coordinates.emplace_back();
  }

  void run() override {
    coordinates.back() = context.microbatch;
    context.team.forEach(tasks, [this](int64_t task, int) {
      function(addresses.data(), coordinates.data(), rows * task / tasks,
               rows * (task + 1) / tasks);
    });
  }

private:
  Context &context;
  Function *function;
  int64_t rows;
  int64_t tasks;
  std::vector<void *> addresses;
  /// The rank's, and then the index of the micro-batch.
  std::vector<int64_t> coordinates;
};

} // namespace

GeneratedCode::GeneratedCode(std::span<const std::byte> code)
    : file(memfd_create("hpc-kernels", MFD_CLOEXEC), "the generated code") {
  if (file.descriptor() < 0)
    throw Error("cannot create a memory file for the generated code: {}",
                lastSystemError());
  file.write(0, code);
  std::string path = fmt::format("/proc/self/fd/{}", file.descriptor());
  library.reset(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (!library)
    throw Error("cannot load the generated code: {}; check that /proc is "
                "mounted, or compile the model again",
                dlerror());
}

void GeneratedCode::Unload::operator()(void *library) const {
  dlclose(library);
}

std::unique_ptr<Kernel>
GeneratedCode::prepare(Context &context, const std::string &symbol,
                       int64_t rows, std::span<const TensorView> operands,
                       std::span<const int64_t> coordinates) const {
  void *function = dlsym(library.get(), symbol.c_str());
  if (!function)
    throw Error("the generated code has no kernel '{}'; compile the model "
                "again",
                symbol);
  return std::make_unique<Generated>(context,
                                     reinterpret_cast<Function *>(function),
                                     rows, operands, coordinates);
}

} // namespace hpc::cpu
