#include "runtime/executor/TorchFallback.h"

#include "runtime/plugins/TorchPlugin.h"
#include "runtime/support/Error.h"
#include "runtime/support/Plugin.h"

namespace hpc {
namespace {

const HpcTorchPlugin &loadTorch(int threads, std::string_view label,
                                const Accelerator *accelerator) {
  const HpcTorchPlugin &plugin = *loadPluginFunction<decltype(hpcTorchPlugin)>(
      {"libhpc_torch.so", "LibTorch", "build hpc where LibTorch is installed"},
      "hpcTorchPlugin", label)();
  plugin.setThreads(threads);
  if (const char *message =
          accelerator ? plugin.useGpu(accelerator->ordinal()) : nullptr)
    throw Error("{} has to run in LibTorch, on the GPU, but {}", label,
                message);
  return plugin;
}

std::vector<HpcTorchTensor> describe(std::span<const TensorView> views) {
  std::vector<HpcTorchTensor> tensors;
  for (const TensorView &view : views)
    tensors.push_back({view.data, static_cast<int32_t>(view.dtype),
                       static_cast<int32_t>(view.shape.size()),
                       view.shape.data(), view.strides.data()});
  return tensors;
}

class TorchCall final : public Kernel {
public:
  TorchCall(const HpcTorchPlugin &plugin, const fb::AtenT &op,
            std::span<const TensorView> inputs,
            std::span<const TensorView> outputs, std::string label)
      : plugin(plugin), label(std::move(label)), call(nullptr, plugin.release) {
    void *prepared = nullptr;
    check(plugin.prepare(
        op.name.c_str(), op.arguments.c_str(), describe(inputs).data(),
        static_cast<int32_t>(inputs.size()), describe(outputs).data(),
        static_cast<int32_t>(outputs.size()), &prepared));
    call.reset(prepared);
  }

  void run() override { check(plugin.run(call.get())); }

private:
  void check(const char *message) const {
    if (message)
      throw Error("{} failed in LibTorch: {}", label, message);
  }

  const HpcTorchPlugin &plugin;
  std::string label;
  std::unique_ptr<void, void (*)(void *)> call;
};

} // namespace

std::unique_ptr<Kernel>
prepareTorchFallback(const fb::AtenT &op, std::span<const TensorView> inputs,
                     std::span<const TensorView> outputs, int threads,
                     std::string label, const Accelerator *accelerator) {
  static const HpcTorchPlugin &plugin = loadTorch(threads, label, accelerator);
  return std::make_unique<TorchCall>(plugin, op, inputs, outputs,
                                     std::move(label));
}

} // namespace hpc
