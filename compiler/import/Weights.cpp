#include "compiler/import/Weights.h"

#include <algorithm>

namespace hpc::importer {

std::string Weight::describe() const {
  return fmt::format("{} '{}'", isParameter() ? "parameter" : "buffer",
                     names.front());
}

Weights::Identity Weights::identityOf(const Tensor &values) {
  // With no elements to compare, only a tensor itself is the same tensor.
  const bool hasElements = !values.is_meta() && values.numel() > 0;
  return {hasElements ? values.const_data_ptr() : values.unsafeGetTensorImpl(),
          values.scalar_type(), values.sizes().vec(), values.strides().vec()};
}

const Weight &Weights::add(const std::string &name, const Tensor &values,
                           Weight::Kind kind, bool requiresGrad) {
  Weight *&weight = byIdentity[identityOf(values)];
  if (!weight)
    weight = &weights.emplace_back(Weight{{}, kind, true, values});
  weight->kind = std::min(weight->kind, kind);
  if (kind == Weight::Kind::Parameter && requiresGrad)
    weight->frozen = false;
  if (byName.emplace(name, weight).second)
    weight->names.push_back(name);
  else if (byName.at(name) != weight)
    throw Error("two different tensors are named '{}'", name);
  return *weight;
}

void Weights::addModule(const std::string &path) {
  modulePositions.emplace(path, modulePositions.size());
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

std::vector<const Weight *> Weights::state() const {
  std::vector<const Weight *> listed;
  for (const Weight &weight : weights)
    if (weight.kind != Weight::Kind::Attribute)
      listed.push_back(&weight);
  std::ranges::stable_sort(listed, {}, [&](const Weight *weight) {
    const std::string &name = weight->names.front();
    const size_t dot = name.rfind('.');
    const auto module = modulePositions.find(
        name.substr(0, dot == std::string::npos ? 0 : dot));
    return module == modulePositions.end() ? modulePositions.size()
                                           : module->second;
  });
  return listed;
}

const Weight *Weights::findOriginal(const Tensor &copy) const {
  for (const Weight &weight : weights)
    if (weight.isTrainable() && !weight.values.is_meta() && !copy.is_meta() &&
        weight.values.dtype() == copy.dtype() && weight.values.equal(copy))
      return &weight;
  return nullptr;
}

std::optional<std::pair<const Weight *, const Weight *>>
Weights::findOverlap() const {
  // Weights with gaps may interleave, and still share no element.
  std::multimap<const std::byte *, const Weight *> byAddress;
  for (const Weight &weight : weights)
    if (!weight.values.is_meta() && weight.values.numel() > 0 &&
        weight.values.is_non_overlapping_and_dense())
      byAddress.emplace(
          static_cast<const std::byte *>(weight.values.const_data_ptr()),
          &weight);
  for (auto first = byAddress.begin(); first != byAddress.end(); ++first) {
    const auto &[start, weight] = *first;
    const auto end = byAddress.lower_bound(start + weight->values.nbytes());
    for (auto other = std::next(first); other != end; ++other) {
      if (weight->isTrainable())
        return {{weight, other->second}};
      if (other->second->isTrainable())
        return {{other->second, weight}};
    }
  }
  return std::nullopt;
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
