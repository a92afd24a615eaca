#include "runtime/artifact/Validate.h"

#include "runtime/artifact/RankGrid.h"
#include "runtime/artifact/Views.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <map>

namespace hpc {
namespace {

/// Far beyond any machine, and low enough that sums cannot overflow.
constexpr int64_t maxRanks = int64_t{1} << 24;
constexpr uint64_t maxBytes = uint64_t{1} << 52;

void require(bool condition, std::string_view complaint) {
  if (!condition)
    throw Error("{}", complaint);
}

template <typename List>
bool isIndexInto(int64_t index, const List &list) {
  return index >= 0 && index < std::ssize(list);
}

/// Checks each item, and says which one an error is about.
template <typename List, typename Check>
void checkEach(std::string_view noun, const List &items, Check check) {
  for (size_t i = 0; i < items.size(); ++i) {
    try {
      check(*items[i]);
    } catch (const Error &error) {
      throw Error("{} {}: {}", noun, i, error.what());
    }
  }
}

void checkType(fb::DType dtype, std::span<const int64_t> shape) {
  require(dtype <= fb::DType::MAX, "its type is unknown");
  require(checkedByteCount(dtype, shape).value_or(maxBytes) < maxBytes,
          "its shape is negative or too large");
}

void checkMesh(const fb::ArtifactT &artifact) {
  int64_t ranks = 1;
  checkEach("mesh axis", artifact.mesh, [&](const fb::MeshAxisT &axis) {
    ranks *= axis.size;
    require(axis.size >= 1 && ranks <= maxRanks, "its size is out of range");
  });
}

void checkInside(const fb::ViewT &view, uint64_t bytes) {
  require(view.offset % sizeOf(view.dtype) == 0, "it is misaligned");
  require(view.offset <= bytes, "it starts outside its arena or weight");
  if (elementCount(view.shape) == 0)
    return;
  uint64_t room = (bytes - view.offset) / sizeOf(view.dtype);
  __uint128_t last = 0;
  for (size_t dim = 0; dim < view.shape.size(); ++dim) {
    require(view.strides[dim] >= 0, "it has a negative stride");
    last += static_cast<__uint128_t>(view.shape[dim] - 1) * view.strides[dim];
  }
  require(last < room, "it ends outside its arena or weight");
}

void checkArity(const fb::CallT &call, size_t inputs, size_t outputs) {
  require(call.inputs.size() == inputs && call.outputs.size() == outputs,
          "it has the wrong number of operands");
}

void checkMatmul(const fb::CallT &call) {
  checkArity(call, 2, 1);
  const fb::ViewT &lhs = *call.inputs[0];
  const fb::ViewT &rhs = *call.inputs[1];
  const fb::ViewT &out = *call.outputs[0];
  size_t rank = out.shape.size();
  require(rank >= 2 && lhs.shape.size() == rank && rhs.shape.size() == rank &&
              lhs.dtype == out.dtype && rhs.dtype == out.dtype,
          "the matmul's operands differ in rank or type");
  auto fits = [&](const fb::ViewT &input, size_t dim, int64_t size) {
    std::vector<int64_t> expected = out.shape;
    expected[dim] = size;
    return input.shape == expected;
  };
  int64_t k = lhs.shape.back();
  require(fits(lhs, rank - 1, k) && fits(rhs, rank - 2, k) && isContiguous(out),
          "the matmul's shapes do not fit together");
}

void checkAttention(const fb::CallT &call) {
  bool masked = call.inputs.size() == 4;
  checkArity(call, masked ? 4 : 3, 1);
  for (const auto &input : call.inputs)
    require(input->shape.size() == 4, "attention takes operands of rank 4");
  const auto &q = call.inputs[0]->shape;
  const auto &k = call.inputs[1]->shape;
  const auto &v = call.inputs[2]->shape;
  using Dims = std::vector<int64_t>;
  require(
      k[0] == q[0] && k[3] == q[3] && k[2] > 0 && q[2] % k[2] == 0 &&
          v == Dims{k[0], k[1], k[2], v[3]} &&
          call.outputs[0]->shape == Dims{q[0], q[1], q[2], v[3]} &&
          isContiguous(*call.outputs[0]) &&
          (!masked || call.inputs[3]->shape == Dims{q[0], q[2], q[1], k[1]}),
      "attention's shapes do not fit together");
}

void checkRangeCheck(const fb::CallT &call) {
  checkArity(call, 1, 0);
  const fb::ViewT &input = *call.inputs[0];
  require(isContiguous(input) &&
              (input.dtype == fb::DType::I64 || input.dtype == fb::DType::I32),
          "a range check takes contiguous i64 or i32 values");
}

class Validator {
public:
  explicit Validator(const fb::ArtifactT &artifact)
      : artifact(artifact), grid(artifact) {}

  void run() {
    require(artifact.code == -1 || isIndexInto(artifact.code, artifact.blobs),
            "its code is in no blob");
    require(!artifact.entries.empty(), "it has no entry point");
    checkEach("tensor", artifact.tensors,
              [&](const auto &tensor) { checkTensor(tensor); });
    checkEach("weight", artifact.weights,
              [&](const auto &weight) { checkWeight(weight); });
    checkEach("entry", artifact.entries,
              [&](const auto &entry) { checkEntry(entry); });
  }

private:
  void checkTensor(const fb::StoredTensorT &tensor) const {
    checkType(tensor.dtype, tensor.shape);
    require(!tensor.names.empty(), "it has no name");
    require(tensor.role <= fb::Role::MAX, "its role is unknown");
    if (tensor.blob == -1 && tensor.role != fb::Role::Constant)
      return;
    require(isIndexInto(tensor.blob, artifact.blobs) &&
                artifact.blobs[tensor.blob].size() ==
                    byteCount(tensor.dtype, tensor.shape),
            "it has no blob of its size");
  }

  void checkAxes(std::vector<int> axes) const {
    std::ranges::sort(axes);
    require(std::ranges::adjacent_find(axes) == axes.end() &&
                (axes.empty() ||
                 (axes.front() >= 0 && axes.back() < grid.axisCount())),
            "it names a mesh axis twice, or one that does not exist");
  }

  void checkSharding(const RankGrid::DimShardings &sharding,
                     size_t rank) const {
    require(sharding.size() == rank, "its sharding has the wrong rank");
    std::vector<int> axes;
    for (const auto &dim : sharding)
      axes.insert(axes.end(), dim->axes.begin(), dim->axes.end());
    checkAxes(axes);
  }

  void checkWeight(const fb::WeightT &weight) const {
    require(isIndexInto(weight.tensor, artifact.tensors), "it has no tensor");
    const auto &shape = artifact.tensors[weight.tensor]->shape;
    require(weight.offsets.size() == shape.size() &&
                weight.sizes.size() == shape.size(),
            "its window has the wrong rank");
    for (size_t dim = 0; dim < shape.size(); ++dim)
      require(weight.offsets[dim] >= 0 && weight.sizes[dim] >= 0 &&
                  weight.sizes[dim] <= shape[dim] - weight.offsets[dim],
              "its window lies outside its tensor");
    checkSharding(weight.sharding, shape.size());
  }

  void checkEntry(const fb::EntryT &entry) {
    require(entry.arena_bytes < maxBytes, "its arena is too large");
    arenaBytes = entry.arena_bytes;
    packedLayouts.clear();
    auto port = [&](const auto &each) { checkPort(each); };
    checkEach("input", entry.inputs, port);
    checkEach("output", entry.outputs, port);
    checkEach("call", entry.calls, [&](const auto &call) { checkCall(call); });
  }

  void checkPort(const fb::PortT &port) {
    checkView(*port.view, /*mayBeWeight=*/false, /*mayBePacked=*/false);
    checkType(port.view->dtype, port.shape);
    checkSharding(port.sharding, port.shape.size());
    require(port.view->shape == grid.shardOf(port, 0).shape &&
                isContiguous(*port.view),
            "its view is not its contiguous shard");
  }

  void checkView(const fb::ViewT &view, bool mayBeWeight, bool mayBePacked) {
    checkType(view.dtype, view.shape);
    require(view.strides.size() == view.shape.size(),
            "its shape and strides differ in rank");
    if (view.space == fb::Space::Arena) {
      checkInside(view, arenaBytes);
      return;
    }
    require(mayBeWeight, "it must lie in the arena");
    require(view.space == fb::Space::Weight &&
                isIndexInto(view.weight, artifact.weights),
            "it has no weight");
    const fb::WeightT &weight = *artifact.weights[view.weight];
    fb::DType dtype = artifact.tensors[weight.tensor]->dtype;
    std::vector<int64_t> shape = grid.shardOf(weight, 0).shape;
    checkInside(view, byteCount(dtype, shape));
    if (!weight.packable)
      return;
    MatrixLayout layout = layoutOver(view, shape);
    require(
        mayBePacked && view.dtype == dtype && layout != MatrixLayout::Other &&
            packedLayouts.emplace(view.weight, layout).first->second == layout,
        "a packable weight must be a matmul's whole right side, always "
        "with the same strides");
  }

  void checkCall(const fb::CallT &call) {
    checkEach("input", call.inputs, [&](const fb::ViewT &view) {
      checkView(view, /*mayBeWeight=*/true,
                call.op.AsMatmul() && &view == call.inputs.back().get());
    });
    checkEach("output", call.outputs, [&](const fb::ViewT &view) {
      checkView(view, /*mayBeWeight=*/false, /*mayBePacked=*/false);
    });
    require(call.op.value, "its op is unknown to this hpc-run");
    switch (call.op.type) {
    case fb::Op::Generated:
      require(artifact.code >= 0 && call.op.AsGenerated()->rows >= 0,
              "it has no code, or a negative number of rows");
      break;
    case fb::Op::Matmul:
      checkMatmul(call);
      break;
    case fb::Op::Attention:
      checkAttention(call);
      break;
    case fb::Op::Collective:
      checkCollective(call, *call.op.AsCollective());
      break;
    case fb::Op::CheckRange:
      checkRangeCheck(call);
      break;
    case fb::Op::Aten:
    case fb::Op::NONE:
      break;
    }
  }

  void checkCollective(const fb::CallT &call, const fb::CollectiveT &op) const {
    checkArity(call, 1, 1);
    checkAxes(op.axes);
    require(op.kind <= fb::CollectiveKind::MAX &&
                op.reduction <= fb::Reduction::MAX,
            "the collective's kind is unknown");
    const fb::ViewT &input = *call.inputs[0];
    const fb::ViewT &output = *call.outputs[0];
    bool gathers = op.kind == fb::CollectiveKind::AllGather;
    std::vector<int64_t> piece = (gathers ? input : output).shape;
    std::vector<int64_t> whole = (gathers ? output : input).shape;
    if (op.kind != fb::CollectiveKind::AllReduce) {
      int size = grid.groupSize(op.axes);
      require(isIndexInto(op.dim, whole) && whole[op.dim] % size == 0,
              "the collective's dimension does not divide among its ranks");
      whole[op.dim] /= size;
    }
    require(piece == whole && input.dtype == output.dtype &&
                isContiguous(input) && isContiguous(output),
            "the collective's operands do not fit together");
  }

  const fb::ArtifactT &artifact;
  RankGrid grid;
  /// Of the entry being checked.
  uint64_t arenaBytes = 0;
  std::map<int, MatrixLayout> packedLayouts;
};

} // namespace

void validateArtifact(const fb::ArtifactT &artifact) {
  checkMesh(artifact);
  Validator(artifact).run();
}

} // namespace hpc
