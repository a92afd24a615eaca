#include "compiler/import/Weights.h"

namespace hpc::importer {

std::string Weight::describe() const {
  return fmt::format("{} '{}'", isParameter ? "parameter" : "buffer",
                     names.front());
}

Weights::Identity Weights::identityOf(const Tensor &values) {
  // With no elements to compare, only a tensor itself is the same tensor.
  const bool hasElements = !values.is_meta() && values.numel() > 0;
  return {hasElements ? values.const_data_ptr() : values.unsafeGetTensorImpl(),
          values.scalar_type(), values.sizes().vec(), values.strides().vec()};
}

const Weight &Weights::add(const std::string &name, const Tensor &values,
                           bool isParameter, bool frozen) {
  Weight *&weight = byIdentity[identityOf(values)];
  if (!weight)
    weight = &weights.emplace_back(Weight{{}, isParameter, frozen, values});
  if (byName.emplace(name, weight).second)
    weight->names.push_back(name);
  else if (byName.at(name) != weight)
    throw Error("two different tensors are named '{}'", name);
  return *weight;
}

const Weight *Weights::find(const Tensor &values) const {
  const auto found = byIdentity.find(identityOf(values));
  return found == byIdentity.end() ? nullptr : found->second;
}

const Weight &Weights::at(const std::string &name) const {
  const auto found = byName.find(name);
  if (found == byName.end())
    throw Error("the model has no weight '{}'", name);
  return *found->second;
}

void readInPieces(const Tensor &values,
                  const std::function<void(std::span<const std::byte>)> &sink) {
  constexpr int64_t pieceBytes = int64_t{4} << 20;
  const auto bytes = static_cast<int64_t>(values.nbytes());
  if (bytes <= pieceBytes) {
    const Tensor piece = values.contiguous();
    sink({static_cast<const std::byte *>(piece.const_data_ptr()),
          piece.nbytes()});
    return;
  }
  const int64_t rows = values.size(0);
  const int64_t rowsInPiece = pieceBytes / (bytes / rows);
  for (int64_t row = 0; row < rows; row += std::max<int64_t>(rowsInPiece, 1))
    readInPieces(rowsInPiece == 0 ? values.select(0, row)
                                  : values.slice(0, row, row + rowsInPiece),
                 sink);
}

} // namespace hpc::importer
