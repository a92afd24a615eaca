#include "runtime/executor/TorchFallback.h"

#include "runtime/plugins/TorchPlugin.h"
#include "runtime/support/Error.h"

#include <dlfcn.h>
#include <filesystem>

namespace hpc {
namespace {

const HpcTorchPlugin &loadPlugin(int threads, std::string_view label) {
  std::filesystem::path path =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / ".." /
      "lib" / "libhpc_torch.so";
  // LibTorch cannot be unloaded safely, so the handle is never closed.
  void *library =
      dlopen(path.lexically_normal().c_str(), RTLD_NOW | RTLD_LOCAL);
  void *symbol = library ? dlsym(library, "hpcTorchPlugin") : nullptr;
  if (!symbol)
    throw Error("{} needs the LibTorch plug-in, which did not load: {}; build "
                "hpc where LibTorch is installed",
                label, dlerror());
  const HpcTorchPlugin &plugin =
      *reinterpret_cast<decltype(&hpcTorchPlugin)>(symbol)();
  plugin.setThreads(threads);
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
                     std::string label) {
  static const HpcTorchPlugin &plugin = loadPlugin(threads, label);
  return std::make_unique<TorchCall>(plugin, op, inputs, outputs,
                                     std::move(label));
}

} // namespace hpc
