// out[ids[i]] += rows[i]. Each row of the output belongs to one task, which
// reads all ids and adds its rows in their order, so any split gives the same
// bits. Tasks own short bands of rows in turn, as frequent tokens have
// neighbouring ids.
#include "runtime/kernels/cpu/ScatterAdd.h"

#include "runtime/kernels/Contracts.h"
#include "runtime/kernels/cpu/Tasks.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/ScatterAdd.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/Rows-inl.h"

#if HPC_SIMD_TARGET
HWY_BEFORE_NAMESPACE();
namespace hpc::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
void addRowOf(const void *row, float *sums, int64_t width) {
  const T *from = static_cast<const T *>(row);
  int64_t i = 0;
  for (; i + lanes <= width; i += lanes)
    hn::StoreU(hn::Add(hn::LoadU(floats, sums + i), loadFloats(from + i)),
               floats, sums + i);
  for (; i < width; ++i)
    sums[i] += hwy::ConvertScalarTo<float>(from[i]);
}

auto rowAdder(fb::DType dtype) {
  return dtype == fb::DType::F32 ? addRowOf<float> : addRowOf<Bf16>;
}

} // namespace
} // namespace hpc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif // HPC_SIMD_TARGET

#if HWY_ONCE
namespace hpc::cpu {
namespace {

template <typename Id>
class ScatterAdd final : public Kernel {
public:
  ScatterAdd(ThreadTeam &team, const TensorView &ids, const TensorView &rows,
             const TensorView &out, bool accumulate)
      : team(team), ids(static_cast<const Id *>(ids.data), ids.shape[0]),
        rows(static_cast<const std::byte *>(rows.data)),
        out(static_cast<float *>(out.data)), height(out.shape[0]),
        width(out.shape[1]), rowBytes(width * sizeOf(rows.dtype)),
        accumulate(accumulate), addRow(HPC_SIMD_SELECT(rowAdder)(rows.dtype)) {
    int64_t bytes = 2 * byteCount(out.dtype, rows.shape) +
                    (accumulate ? 0 : byteCount(out.dtype, out.shape));
    // Each task reads all ids, so there are few; a power of two saves it a
    // division for each.
    tasks = std::bit_floor<uint64_t>(
        std::min<int64_t>(streamingTasks(team, bytes), 4 * team.size()));
  }

  void run() override {
    if (width != 0)
      team.forEach(tasks, [this](int64_t task, int) { sumBands(task); });
  }

private:
  /// Sixteen rows of f32 are a whole number of cache lines.
  static constexpr int64_t bandRows = 16;

  void sumBands(int64_t task) const {
    if (!accumulate)
      for (int64_t row = task * bandRows; row < height; row += tasks * bandRows)
        std::fill_n(out + row * width, std::min(bandRows, height - row) * width,
                    0.0F);
    for (size_t i = 0; i < ids.size(); ++i)
      if (int64_t id = ids[i];
          id >= 0 && id < height && ((id / bandRows) & (tasks - 1)) == task)
        addRow(rows + i * rowBytes, out + id * width, width);
  }

  ThreadTeam &team;
  std::span<const Id> ids;
  const std::byte *rows;
  float *out;
  int64_t height, width, rowBytes, tasks;
  bool accumulate;
  void (*addRow)(const void *row, float *sums, int64_t width);
};

} // namespace

std::unique_ptr<Kernel> prepareScatterAdd(Context &context,
                                          const TensorView &ids,
                                          const TensorView &rows,
                                          const TensorView &out,
                                          bool accumulate) {
  contract::checkScatterAdd(ids, rows, out);
  if (ids.dtype == fb::DType::I64)
    return std::make_unique<ScatterAdd<int64_t>>(context.team, ids, rows, out,
                                                 accumulate);
  return std::make_unique<ScatterAdd<int32_t>>(context.team, ids, rows, out,
                                               accumulate);
}

} // namespace hpc::cpu
#endif // HWY_ONCE
