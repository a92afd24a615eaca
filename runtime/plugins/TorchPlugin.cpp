#include "runtime/plugins/TorchPlugin.h"

#include "runtime/plugins/AtenArguments.h"
#include "runtime/support/Console.h"
#include "runtime/support/Error.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/ranges.h>

#include <memory>
#include <set>
#include <span>

namespace hpc {
namespace {

/// Where the operands lie.
c10::Device operandDevice = c10::kCPU;

struct BoundCall {
  c10::OperatorHandle op;
  std::vector<c10::IValue> arguments;
  std::vector<at::Tensor> outputs;
  bool lacksGpuKernel = false;
};

/// LibTorch would repeat a warning in each step.
class WarnOnce final : public c10::WarningHandler {
public:
  void process(const c10::Warning &warning) override {
    if (told.insert(warning.msg()).second)
      tell("warning: LibTorch says: {}", warning.msg());
  }

private:
  std::set<std::string> told;
};

/// Keeps exceptions on this side of the C interface.
template <typename Body>
const char *messageOf(const Body &body) {
  thread_local std::string message;
  try {
    const c10::InferenceMode inference;
    body();
    return nullptr;
  } catch (const c10::Error &error) {
    message = error.what_without_backtrace();
  } catch (const std::exception &error) {
    message = error.what();
  }
  return message.c_str();
}

c10::OperatorHandle findOp(const std::string &name) {
  const size_t dot = name.find('.');
  std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
  if (overload == "default")
    overload.clear();
  auto op =
      c10::Dispatcher::singleton().findSchema({name.substr(0, dot), overload});
  if (!op)
    throw Error("this LibTorch has no op {}", name);
  return *op;
}

std::vector<at::Tensor> wrap(const HpcTorchTensor *described, int32_t count) {
  std::vector<at::Tensor> tensors;
  for (const HpcTorchTensor &tensor : std::span(described, count))
    tensors.push_back(
        at::for_blob(tensor.data, at::IntArrayRef(tensor.shape, tensor.rank))
            .strides(at::IntArrayRef(tensor.strides, tensor.rank))
            .options(
                at::TensorOptions(operandDevice)
                    .dtype(toScalarType(static_cast<fb::DType>(tensor.dtype))))
            .target_device(operandDevice)
            .make_tensor());
  return tensors;
}

/// That includes the device which the model named when it was exported.
c10::IValue movedTo(c10::Device device, const c10::IValue &value) {
  if (value.isDevice())
    return device;
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue &item : value.toListRef())
      list.push_back(movedTo(device, item));
    return list;
  }
  if (!value.isTensor() ||
      value.toTensor().unsafeGetTensorImpl()->is_wrapped_number())
    return value;
  return value.toTensor().to(device);
}

std::vector<c10::IValue> movedTo(c10::Device device,
                                 std::vector<c10::IValue> arguments) {
  for (c10::IValue &argument : arguments)
    argument = movedTo(device, argument);
  return arguments;
}

/// As in our own kernels: f32 stays f32, and results repeat.
void chooseExactKernels() {
  at::Context &context = at::globalContext();
  context.setAllowTF32CuDNN(false);
  context.setAllowFP16ReductionCuBLAS(false);
  context.setAllowBF16ReductionCuBLAS(false);
  context.setDeterministicAlgorithms(true, /*warn_only=*/true);
  context.setDeterministicFillUninitializedMemory(false);
}

const char *useGpu(int32_t ordinal) {
  return messageOf([&] {
    if (!at::hasCUDA())
      throw Error("this LibTorch has no CUDA, or finds no GPU; build hpc "
                  "against a PyTorch for CUDA");
    static WarnOnce warnings;
    c10::WarningUtils::set_warning_handler(&warnings);
    chooseExactKernels();
    operandDevice = c10::Device(c10::kCUDA, ordinal);
    at::globalContext().lazyInitDevice(c10::kCUDA);
    c10::impl::VirtualGuardImpl(c10::kCUDA).setDevice(operandDevice);
  });
}

void awaitGpu() {
  const c10::impl::VirtualGuardImpl gpus(c10::kCUDA);
  gpus.synchronizeStream(gpus.getStream(operandDevice));
}

void setThreads(int32_t threads) {
  messageOf([&] { at::set_num_threads(threads); });
}

const char *prepare(const char *name, const char *arguments,
                    const HpcTorchTensor *inputs, int32_t inputCount,
                    const HpcTorchTensor *outputs, int32_t outputCount,
                    void **call) {
  return messageOf([&] {
    const c10::OperatorHandle op = findOp(name);
    *call =
        std::make_unique<BoundCall>(
            op,
            movedTo(operandDevice, decodeArguments(arguments, op.schema(),
                                                   wrap(inputs, inputCount))),
            wrap(outputs, outputCount))
            .release();
  });
}

/// Some ops, such as a matmul of integers, exist only for the CPU.
std::vector<c10::IValue> resultsOf(BoundCall &call) {
  std::vector<c10::IValue> stack =
      call.lacksGpuKernel ? movedTo(c10::kCPU, call.arguments) : call.arguments;
  try {
    call.op.callBoxed(stack);
    return stack;
  } catch (const c10::NotImplementedError &) {
    if (operandDevice.is_cpu() || call.lacksGpuKernel)
      throw;
  }
  TORCH_WARN(call.op.schema().name(),
             " has no GPU kernel for its operands, and runs on the CPU");
  call.lacksGpuKernel = true;
  return resultsOf(call);
}

const char *run(void *handle) {
  return messageOf([&] {
    auto &call = *static_cast<BoundCall *>(handle);
    const std::vector<at::Tensor> results = outputsAmong(resultsOf(call));
    if (results.size() != call.outputs.size())
      throw Error("it gave {} tensors, but was compiled for {}", results.size(),
                  call.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].sizes() != call.outputs[i].sizes())
        throw Error("it gave the shape {}, but was compiled for {}",
                    results[i].sizes().vec(), call.outputs[i].sizes().vec());
      call.outputs[i].copy_(results[i]);
    }
    if (operandDevice.is_cuda())
      awaitGpu();
  });
}

void release(void *call) { delete static_cast<BoundCall *>(call); }

} // namespace
} // namespace hpc

const HpcTorchPlugin *hpcTorchPlugin() {
  static constexpr HpcTorchPlugin plugin = {
      hpc::setThreads, hpc::prepare, hpc::run, hpc::release, hpc::useGpu};
  return &plugin;
}
