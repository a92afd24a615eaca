#include "runtime/executor/CheckRange.h"

#include "runtime/support/Shape.h"

namespace hpc {
namespace {

template <typename T>
class CheckRange final : public Kernel {
public:
  CheckRange(fb::CheckRangeT op, const TensorView &input)
      : op(std::move(op)),
        values(static_cast<const T *>(input.data), elementCount(input.shape)) {}

  void run() override {
    for (int64_t value : values)
      if ((value < op.lower || value >= op.upper) && op.ignored != value)
        throw describeOutOfRange(op, value);
  }

private:
  fb::CheckRangeT op;
  std::span<const T> values;
};

} // namespace

std::unique_ptr<Kernel> prepareCheckRange(const fb::CheckRangeT &op,
                                          const TensorView &input) {
  if (input.dtype == fb::DType::I32)
    return std::make_unique<CheckRange<int32_t>>(op, input);
  return std::make_unique<CheckRange<int64_t>>(op, input);
}

} // namespace hpc
