#include "dialects/hpc/Index.h"

namespace hpc {

Index Index::of(const IndexVariable *variable) {
  if (variable->min == variable->max)
    return variable->min;
  Index index;
  index.terms.push_back({variable, 1});
  return index;
}

Index Index::operator+(const Index &other) const {
  Index sum = *this;
  sum.constant += other.constant;
  for (const Term &term : other.terms) {
    Term *known = std::ranges::find(sum.terms, term.variable, &Term::variable);
    if (known == sum.terms.end())
      sum.terms.push_back(term);
    else
      known->weight += term.weight;
  }
  llvm::erase_if(sum.terms, [](const Term &term) { return term.weight == 0; });
  return sum;
}

Index Index::operator*(int64_t factor) const {
  if (factor == 0)
    return 0;
  Index product = *this;
  product.constant *= factor;
  for (Term &term : product.terms)
    term.weight *= factor;
  return product;
}

bool Index::operator==(const Index &other) const {
  return constant == other.constant &&
         std::ranges::is_permutation(terms, other.terms);
}

int64_t Index::min() const {
  int64_t least = constant;
  for (auto [variable, weight] : terms)
    least += std::min(variable->min * weight, variable->max * weight);
  return least;
}

int64_t Index::max() const { return -(*this * -1).min(); }

std::optional<int64_t> Index::laneStep() const {
  int64_t step = 0;
  for (auto [variable, weight] : terms) {
    if (variable->kind == IndexVariable::Kind::Varying)
      return std::nullopt;
    if (variable->kind == IndexVariable::Kind::Lane)
      step += weight;
  }
  return step;
}

std::optional<std::pair<Index, Index>> Index::split(int64_t divisor) const {
  Index high;
  Index low = constant;
  for (auto [variable, weight] : terms) {
    if (weight % divisor == 0)
      high.terms.push_back({variable, weight / divisor});
    else
      low.terms.push_back({variable, weight});
  }
  const int64_t carry = llvm::divideFloorSigned(low.min(), divisor);
  if (carry != llvm::divideFloorSigned(low.max(), divisor))
    return std::nullopt;
  return std::pair(high + carry, low - carry * divisor);
}

int64_t Index::weightOf(const IndexVariable *variable) const {
  const Term *term = std::ranges::find(terms, variable, &Term::variable);
  return term == terms.end() ? 0 : term->weight;
}

Index Index::undoDivisions() const {
  for (auto [variable, weight] : terms) {
    if (!variable->quotient ||
        weightOf(variable->quotient) != weight * variable->divisor)
      continue;
    const Index parts =
        of(variable->quotient) * variable->divisor + of(variable);
    return (*this + (variable->dividend - parts) * weight).undoDivisions();
  }
  return *this;
}

Index Index::linearize(ArrayRef<Index> indices, ArrayRef<int64_t> shape) {
  Index position;
  for (auto [index, size] : llvm::zip_equal(indices, shape))
    position = position * size + index;
  return position.undoDivisions();
}

} // namespace hpc
