#include "onnx/free_axes.hpp"

#include <algorithm>
#include <cmath>

#include "text/escape.hpp"

namespace pullback::detail {

FreeAxes::FreeAxes(const FileContext& file, const std::vector<Tensor>& examples, const onnx::Options& options)
    : file_(file), are_named_(!options.free_axes.empty()) {
  if (are_named_) {
    add_named(examples, options);
  } else {
    add_batch(examples, options);
  }
}

void FreeAxes::add(const std::string& name, FreeAxis::Place place, const std::vector<Tensor>& examples) {
  const Tensor& example = examples[place.input];
  if (place.axis < 0 || place.axis >= example.rank())
    file_.refuse("there is no ", name, " axis ", place.axis, " in ", node_of(example));
  const std::int64_t size = example.shape()[place.axis];
  const auto known = std::ranges::find(axes_, name, &FreeAxis::name);
  if (known == axes_.end()) return axes_.push_back({name, {place}, size});
  if (known->example_size != size) {
    refuse("the examples ", node_of(examples[known->places[0].input]), " and ", node_of(example), " differ along the ",
           name, " axis");
  }
  known->places.push_back(place);
}

void FreeAxes::add_named(const std::vector<Tensor>& examples, const onnx::Options& options) {
  if (options.fixed_batch || options.batch_axis != 0 || !options.batch_axes.empty())
    file_.refuse("free_axes takes the place of batch_axis, batch_axes and fixed_batch, so give only one of them");
  if (options.free_axes.size() != examples.size())
    file_.refuse(options.free_axes.size(), " lists of free axes were given for ", examples.size(), " inputs");
  for (std::size_t input = 0; input < examples.size(); ++input) {
    for (std::int64_t axis = 0; const std::string& name : options.free_axes[input]) {
      if (printable(name) != name) file_.refuse("the name \"", printable(name), "\" of an axis is not plain text");
      if (!name.empty()) add(name, {input, axis}, examples);
      ++axis;
    }
  }
  constexpr std::size_t most_names = 5;
  if (count() > most_names) file_.refuse("free axes may have up to ", most_names, " names, but these have ", count());
}

void FreeAxes::add_batch(const std::vector<Tensor>& examples, const onnx::Options& options) {
  const auto& given = options.batch_axes;
  if (!given.empty() && (options.fixed_batch || options.batch_axis != 0))
    file_.refuse("batch_axes takes the place of batch_axis and fixed_batch, so give only one of them");
  if (!given.empty() && given.size() != examples.size())
    file_.refuse(given.size(), " batch axes were given for ", examples.size(), " inputs");
  for (std::size_t input = 0; input < examples.size() && !options.fixed_batch; ++input) {
    const bool is_batched = given.empty() ? examples[input].rank() > 0 : given[input].has_value();
    if (is_batched) add("batch", {input, given.empty() ? options.batch_axis : *given[input]}, examples);
  }
}

std::string FreeAxes::text_of(const AxisSizes& sizes) const {
  if (!are_named_) return sentence("a batch size of ", sizes[0]);
  std::string text;
  for (std::size_t i = 0; i < count(); ++i) text += sentence(i == 0 ? "" : ", ", axes_[i].name, " = ", sizes[i]);
  return text;
}

double SizeFormula::at(const AxisSizes& sizes) const {
  double total = 0;
  for (std::size_t term = 0; term < terms.size(); ++term) {
    double product = terms[term];
    for (std::size_t i = 0; i < sizes.size(); ++i) product *= (term >> i & 1U) != 0 ? static_cast<double>(sizes[i]) : 1;
    total += product;
  }
  return total;
}

// Along each axis in turn, two values become an offset and a slope.
std::optional<SizeFormula> formula_through(std::span<const double> values, const AxisSizes& low,
                                           const AxisSizes& high) {
  std::vector<double> terms(values.begin(), values.end());
  for (std::size_t i = 0; i < low.size(); ++i) {
    const std::size_t bit = std::size_t{1} << i;
    for (std::size_t term = 0; term < terms.size(); ++term) {
      if ((term & bit) == 0) continue;
      terms[term] = (terms[term] - terms[term ^ bit]) / static_cast<double>(high[i] - low[i]);
      terms[term ^ bit] -= terms[term] * static_cast<double>(low[i]);
    }
  }
  const auto is_whole = [](double term) { return term == std::trunc(term) && std::abs(term) < 0x1p53; };
  return std::ranges::all_of(terms, is_whole) ? std::optional(SizeFormula{terms}) : std::nullopt;
}

}  // namespace pullback::detail
