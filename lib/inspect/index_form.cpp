// The indices of the wanted element are pushed down through a term. A pointwise op passes them to its operands, a
// transpose swaps two, and a matrix product or a sum brings in a new index to sum over. They stop at a symbol, or at an
// op that has no index form, and become its subscript.
#include "inspect/index_form.hpp"

#include <algorithm>

namespace pullback::detail {
namespace {

constexpr std::size_t no_index = SIZE_MAX;

/// An index for each axis, or `no_index`. Like a shape in broadcasting, it is matched from the end.
using IndexList = std::vector<std::size_t>;

IndexList position_for(const Shape& shape) {
  IndexList position;
  std::size_t next = 0;
  for (const std::int64_t extent : shape) position.push_back(extent == 1 ? no_index : next++);
  return position;
}

IndexList inside(const IndexList& position, const Shape& shape) {
  IndexList own(position.end() - static_cast<std::ptrdiff_t>(shape.size()), position.end());
  for (std::size_t axis = 0; axis < own.size(); ++axis) own[axis] = shape[axis] == 1 ? no_index : own[axis];
  return own;
}

Indices written(IndexList position) {
  std::erase(position, no_index);
  return position;
}

bool uses_index(const Term& term, std::size_t index) {
  const auto in_factor = [&](const std::shared_ptr<const Factor>& factor) {
    if (factor->kind == Factor::Role::element) return std::ranges::count(factor->indices, index) > 0;
    return std::ranges::any_of(factor->operands, [&](const Term& operand) { return uses_index(operand, index); });
  };
  return std::ranges::any_of(term.factors, in_factor) || std::ranges::any_of(term.divisors, in_factor);
}

/// The indices of one sum, which are the next that no sum around it has.
class Summation {
 public:
  explicit Summation(std::size_t first) : first_(first) {}

  std::size_t over(std::int64_t extent) {
    if (extent == 1) return no_index;
    extents_.push_back(extent);
    return next() - 1;
  }
  std::size_t next() const { return first_ + extents_.size(); }

  /// A sum of equal terms is a multiple.
  Term of(Term summand) const {
    Term coefficient = extract_coefficient(summand);
    Indices used;
    for (std::size_t i = 0; i < extents_.size(); ++i) {
      if (uses_index(summand, first_ + i)) {
        used.push_back(first_ + i);
      } else {
        coefficient.numerator *= static_cast<double>(extents_[i]);
      }
    }
    if (used.empty()) return product_of(coefficient, summand);
    return product_of(
        coefficient,
        term_from({.kind = Factor::Role::index_sum, .shape = {}, .operands = {std::move(summand)}, .indices = used}));
  }

 private:
  std::size_t first_;
  std::vector<std::int64_t> extents_;
};

/// The operand of `term`, if that is one op of this form.
const Term* operand_of(const Term& term, Form form) {
  const Factor* const factor = term.sole_factor();
  if (factor == nullptr || factor->node == nullptr) return nullptr;
  const Op& op = *factor->node->op;
  return op.notation.form == form && op.view != nullptr ? factor->operands.data() : nullptr;
}

/// The array whose leading axes `matrix` joins into rows, if it is a reshape that does so.
const Term* stacked_in(const Term& matrix) {
  const Term* const array = operand_of(matrix, Form::linear);
  const bool joins_rows = array != nullptr && matrix.shape().size() == 2 && array->shape().size() > 2 &&
                          array->shape()[-1] == matrix.shape()[-1];
  return joins_rows ? array : nullptr;
}

Term element_of(const Term& term, const IndexList& position, std::size_t next);

/// Where both sides of Aᵀ B have joined the same axes into rows, the sum runs over each of those.
std::optional<Term> element_of_stacked(const Factor& product, const IndexList& position, std::size_t next) {
  const Term* const flipped = operand_of(product.operands[0], Form::transpose);
  const Term* const a = flipped != nullptr ? stacked_in(*flipped) : nullptr;
  const Term* const b = stacked_in(product.operands[1]);
  if (a == nullptr || b == nullptr || next + max_rank > index_letters.size()) return std::nullopt;
  const Shape left = a->shape(), right = b->shape();
  if (!std::equal(left.begin(), left.end() - 1, right.begin(), right.end() - 1)) return std::nullopt;
  Summation summation(next);
  IndexList rows;
  for (std::size_t axis = 0; axis + 1 < left.size(); ++axis) rows.push_back(summation.over(left[axis]));
  const auto at = [&](const Term& array, std::size_t column) {
    IndexList own = rows;
    own.push_back(column);
    return element_of(array, own, summation.next());
  };
  return summation.of(product_of(at(*a, position[0]), at(*b, position[1])));
}

Term element_of(const std::shared_ptr<const Factor>& factor, const IndexList& outer, std::size_t next) {
  const IndexList position = inside(outer, factor->shape);
  if (factor->kind == Factor::Role::broadcast) return element_of(factor->operands[0], position, next);
  const Node* const node = factor->node;
  if (factor->kind == Factor::Role::sum || (node != nullptr && is_pointwise(*node->op))) {
    Factor same{.kind = factor->kind, .shape = {}, .node = node};
    for (const Term& operand : factor->operands) same.operands.push_back(element_of(operand, position, next));
    return term_from(std::move(same));
  }
  if (node != nullptr && node->op->notation.form == Form::transpose) {
    IndexList swapped = position;
    std::swap(swapped.back(), swapped.end()[-2]);
    return element_of(factor->operands[0], swapped, next);
  }
  Summation summation(next);
  if (node != nullptr && node->op->notation.form == Form::matrix_product && next < index_letters.size()) {
    if (auto stacked = element_of_stacked(*factor, position, next)) return *stacked;
    IndexList left = position, right = position;
    left.back() = right.end()[-2] = summation.over(factor->operands[0].shape()[-1]);
    return summation.of(product_of(element_of(factor->operands[0], left, summation.next()),
                                   element_of(factor->operands[1], right, summation.next())));
  }
  const bool moves_or_sums_axes = node != nullptr && node->op->notation.axes != nullptr;
  if (const auto fates = moves_or_sums_axes ? node->op->notation.axes(*node) : std::nullopt) {
    const Shape shape = factor->operands[0].shape();
    IndexList inner;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      inner.push_back((*fates)[axis] == summed_axis ? summation.over(shape[axis]) : position[(*fates)[axis]]);
    if (summation.next() <= index_letters.size())
      return summation.of(element_of(factor->operands[0], inner, summation.next()));
  }
  return term_from(
      {.kind = Factor::Role::element, .shape = {}, .operands = {{.factors = {factor}}}, .indices = written(position)});
}

Term element_of(const Term& term, const IndexList& position, std::size_t next) {
  Term element{term.numerator, term.denominator};
  for (const auto& factor : term.factors) element = product_of(element, element_of(factor, position, next));
  for (const auto& divisor : term.divisors)
    element = product_of(element, reciprocal(element_of(divisor, position, next)));
  // A sum reaches to the end of its product, so it goes last.
  std::ranges::stable_partition(element.factors,
                                [](const auto& factor) { return factor->kind != Factor::Role::index_sum; });
  return element;
}

}  // namespace

Indices indices_for(const Shape& shape) { return written(position_for(shape)); }

Term indexed(const Term& term, const Shape& shape) {
  return element_of(term, position_for(shape), indices_for(shape).size());
}

}  // namespace pullback::detail
