#include "onnx/runtime/operators.hpp"

#include <numeric>

#include "core/layout.hpp"
#include "core/recorder.hpp"
#include "text/escape.hpp"

namespace pullback::detail::importing {

std::vector<Tensor> NodeInputs::all() const {
  std::vector<Tensor> tensors;
  for (const ValueId id : ids) tensors.push_back(values[id].tensor);
  return tensors;
}

Integers NodeInputs::integers(std::size_t i) const {
  const Tensor& list = (*this)[i];
  if (list.dtype() != i64 || list.rank() > 1)
    reject("input ", i, " must be a list of integers, but is ", list.dtype(), " ", list.shape());
  return list.to_vector<std::int64_t>();
}

std::int64_t NodeInputs::integer(std::size_t i) const {
  if ((*this)[i].size() != 1) reject("input ", i, " must be one integer, but is ", (*this)[i].shape());
  return integers(i)[0];
}

std::int64_t NodeInputs::axis(std::int64_t given) const {
  return static_cast<std::int64_t>(checked_axis(node_of((*this)[0]), given, "axis"));
}

std::optional<Integers> MovedList::operator()(const NodeInputs& x) const {
  if (attribute && x.has(input)) reject("input ", input, " is also given as an attribute");
  return x.has(input) ? x.integers(input) : attribute;
}

std::int64_t NodeSettings::integer(const std::string& name, std::int64_t otherwise) {
  return take<std::int64_t>(name).value_or(otherwise);
}

double NodeSettings::number(const std::string& name, double otherwise) {
  return take<double>(name).value_or(otherwise);
}

bool NodeSettings::flag(const std::string& name, bool otherwise) { return integer(name, otherwise ? 1 : 0) != 0; }

std::size_t NodeSettings::position_among(const std::string& name, std::initializer_list<std::string_view> choices) {
  const std::string given = take<std::string>(name).value_or(std::string(*choices.begin()));
  const auto* const found = std::ranges::find(choices, given);
  if (found == choices.end()) reject(name, " = \"", shortened(given, 80), "\" is not supported");
  return static_cast<std::size_t>(found - choices.begin());
}

void NodeSettings::only(const std::string& name, std::int64_t supported) {
  if (const std::int64_t given = integer(name, supported); given != supported)
    reject(name, " = ", given, " is not supported");
}

const Operator* find_operator(std::string_view name) {
  static const auto table = [] {
    std::map<std::string_view, Operator> rows;
    for (const auto family :
         {pointwise_operators, shape_operators, indexing_operators, reduction_operators, network_operators,
          window_operators, resize_operators, recurrent_operators, attention_operators, signal_operators,
          warp_operators, random_operators, bitwise_operators, quantised_operators}) {
      for (const Operator& row : family()) rows.emplace(row.name, row);
    }
    // These lie between the quantised operators of a model, and only pick or move elements.
    for (const char* type : element_moving_operators) rows.at(type).inputs_in_floats = 1;
    for (const char* type : {"DepthToSpace", "Gather", "GatherElements", "GatherND", "MaxPool", "Pad", "Relu", "Shape",
                             "Slice", "SpaceToDepth", "Split", "Tile"})
      rows.at(type).inputs_in_floats = 1;
    for (const char* type : {"Clip", "Concat", "Max", "Min"}) rows.at(type).inputs_in_floats = many;
    return rows;
  }();
  const auto found = table.find(name);
  return found != table.end() ? &found->second : nullptr;
}

Integers extents_of(const Tensor& x, std::int64_t begin, std::int64_t end) {
  const Shape shape = x.shape();
  end = std::min(end, x.rank());
  return {shape.begin() + std::min(begin, end), shape.begin() + end};
}

std::int64_t size_between(const Tensor& x, std::int64_t begin, std::int64_t end) {
  return checked_size(extents_of(x, begin, end), "shape");
}

Integers axes_from(std::int64_t first, const Tensor& x) {
  Integers axes = extents_of(x, first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Tensor as_matrix(const Tensor& x, std::int64_t axis) {
  return reshape(x, {size_between(x, 0, axis), size_between(x, axis)});
}

Tensor padded_or_cut(const Tensor& x, const Integers& widths, Number fill) {
  std::vector<std::pair<Index, Index>> margins;
  Tensor kept = x;
  for (std::size_t axis = 0, rank = x.shape().size(); axis < rank; ++axis) {
    const std::int64_t before = widths[axis], after = widths[rank + axis], extent = x.shape()[axis];
    margins.emplace_back(std::max<std::int64_t>(before, 0), std::max<std::int64_t>(after, 0));
    if (std::min(before, after) < -extent) reject("the pads cut more than all of axis ", axis, " from ", x.shape());
    if (std::min(before, after) < 0)
      kept = slice(kept, axis, -std::min<std::int64_t>(before, 0), extent + std::min<std::int64_t>(after, 0));
  }
  return pad(kept, margins, fill);
}

std::int64_t count_in(const Tensor& x, std::string_view what) {
  if (x.size() != 1) reject(what, " must be one number, but is ", x.shape());
  return x.to_vector<std::int64_t>()[0];
}

std::optional<double> fixed_number(const Tensor& x) {
  if (x.size() != 1 || x.tracked() || is_unknown(node_of(x))) return std::nullopt;
  return x.item();
}

}  // namespace pullback::detail::importing
