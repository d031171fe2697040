#include "onnx/export_trials.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {

namespace {

// Primes that a model's own sizes are unlikely to equal. The later ones are for a function with a limit, such as a
// table of positions.
constexpr std::array<std::array<std::int64_t, 3>, 9> trial_sizes{{{101, 103, 109},
                                                                  {107, 113, 127},
                                                                  {83, 89, 97},
                                                                  {67, 71, 79},
                                                                  {47, 53, 61},
                                                                  {37, 41, 43},
                                                                  {23, 29, 31},
                                                                  {13, 17, 19},
                                                                  {5, 7, 11}}};

// Small, round and large sizes, at which a function that rounds, pads or caps an axis does something else.
constexpr std::array<std::int64_t, 8> checked_sizes{1, 2, 3, 16, 50, 128, 1000, 4099};

/// Whether the two have the same ops, in the programs that those hold too. With `avoids_unit_axes`, an extent that
/// differs must be above 1 in the second, since ops treat such an axis in other ways.
bool have_same_ops(const Program& a, const Program& b, bool avoids_unit_axes) {
  if (a.outputs != b.outputs || a.size() != b.size()) return false;
  for (Program::Id id = 0; id < a.size(); ++id) {
    const Node& first = a.node(id);
    const Node& second = b.node(id);
    if (!std::ranges::equal(a.inputs(id), b.inputs(id)) || first.rank() != second.rank()) return false;
    const auto is_same_or_longer_than_one = [](std::int64_t usual, std::int64_t own) {
      return own == usual || own > 1;
    };
    if (avoids_unit_axes && !std::ranges::equal(first.shape, second.shape, is_same_or_longer_than_one)) return false;
    if (a.is_leaf(id)) continue;
    if (first.op != second.op) return false;
    if (first.op->programs == nullptr) continue;
    const auto are_alike = [&](const Subprogram* one, const Subprogram* other) {
      return one == other || have_same_ops(traced(*one), traced(*other), avoids_unit_axes);
    };
    if (!std::ranges::equal(first.op->programs(first.attributes), second.op->programs(second.attributes), are_alike))
      return false;
  }
  return true;
}

/// The numbers, and the ops that are applied at any size.
std::vector<Program::Id> work_in(const Program& trace) {
  std::vector<Program::Id> work;
  for (Program::Id id = 0; id < trace.size(); ++id) {
    const Node& node = trace.node(id);
    const bool is_op = !trace.is_leaf(id);
    const bool may_be_skipped =
        is_op && (node.op->notation.form == Form::identity || node.op->notation.form == Form::broadcast ||
                  (node.op->view != nullptr && node.op->notation.form == Form::linear));
    if (node.literal || (is_op && !may_be_skipped)) work.push_back(id);
  }
  return work;
}

}  // namespace

ExportTrials::ExportTrials(const FreeAxes& axes, const TensorFunction& function, const std::vector<Tensor>& examples)
    : axes_(axes), function_(function), examples_(examples) {
  const std::vector<TrialSizes> chosen = choose_sizes();
  const std::size_t corners = std::size_t{1} << axes.count();
  for (std::size_t trial = 0; trial < corners + 1; ++trial) {
    AxisSizes& sizes = sizes_.emplace_back();
    for (std::size_t i = 0; i < axes.count(); ++i) sizes.push_back(chosen[i][trial == corners ? 2 : trial >> i & 1U]);
    traces_.push_back(traced_at(sizes));
    if (!have_same_ops(traces_.front(), traces_.back(), false))
      axes.refuse("the function applies other ops at other ", axes.are_named() ? "sizes" : "batch sizes");
  }
  std::deque<std::pair<ExportTrace, AxisSizes>> others;
  for (const AxisSizes& sizes : sizes_to_check()) {
    std::optional<ExportTrace> trace = tried_at(sizes);
    if (!trace) continue;
    if (have_same_ops(traces_.front(), *trace, true)) {
      traces_.push_back(std::move(*trace));
      sizes_.push_back(sizes);
    } else {
      others.emplace_back(std::move(*trace), sizes);
    }
  }
  for (const auto& [trace, sizes] : others) check_same_work(trace, sizes);
}

ExportTrace ExportTrials::traced_at(const AxisSizes& sizes) const {
  std::vector<std::pair<Shape, DType>> types;
  for (const Tensor& example : examples_) types.emplace_back(example.shape(), example.dtype());
  for (std::size_t i = 0; i < axes_.count(); ++i) {
    for (const FreeAxis::Place& place : axes_[i].places) types[place.input].first.set(place.axis, sizes[i]);
  }
  return traced(function_, types);
}

std::optional<ExportTrace> ExportTrials::tried_at(const AxisSizes& sizes) const {
  try {
    return traced_at(sizes);
  } catch (const Error&) {
    return std::nullopt;
  }
}

AxisSizes ExportTrials::example_sizes() const {
  AxisSizes sizes;
  for (std::size_t i = 0; i < axes_.count(); ++i) sizes.push_back(axes_[i].example_size);
  return sizes;
}

// Each axis gets the first unused primes that the function takes. Failing that it gets sizes near the example's, and
// the function's own error shows if those fail too.
std::vector<ExportTrials::TrialSizes> ExportTrials::choose_sizes() const {
  std::vector<TrialSizes> chosen;
  if (!axes_.are_named()) chosen.resize(axes_.count(), trial_sizes[0]);
  for (std::size_t i = chosen.size(); i < axes_.count(); ++i) {
    const auto is_taken = [&](std::int64_t size) {
      AxisSizes sizes = example_sizes();
      sizes[i] = size;
      return tried_at(sizes).has_value();
    };
    const auto* const found = std::ranges::find_if(trial_sizes, [&](const TrialSizes& three) {
      return std::ranges::count(chosen, three) == 0 && is_taken(three.front()) && is_taken(three.back());
    });
    const std::int64_t own = axes_[i].example_size;
    chosen.push_back(found != trial_sizes.end() ? *found : TrialSizes{own, own + 1, own + 3});
  }
  return chosen;
}

// Constants that follow an axis are really made, so a large example is not tried at the largest sizes.
std::vector<AxisSizes> ExportTrials::sizes_to_check() const {
  std::set<AxisSizes> all;
  for (std::size_t i = 0; i < axes_.count(); ++i) {
    std::int64_t row_elements = 0;
    for (const FreeAxis::Place& place : axes_[i].places)
      row_elements += examples_[place.input].size() / std::max<std::int64_t>(axes_[i].example_size, 1);
    for (const std::int64_t size : checked_sizes) {
      if (size > 128 && size * row_elements > 1 << 24) continue;
      AxisSizes sizes = sizes_.front();
      sizes[i] = size;
      all.insert(sizes);
    }
    for (std::size_t other = 0; other < i; ++other) {
      AxisSizes sizes = sizes_.front();
      sizes[i] = sizes[other];
      all.insert(sizes);
    }
    all.insert(example_sizes());
  }
  return {all.begin(), all.end()};
}

std::optional<SizeFormula> ExportTrials::formula_at_corners(std::span<const double> values) const {
  const std::size_t corners = std::size_t{1} << axes_.count();
  return formula_through(values.first(corners), sizes_.front(), sizes_[corners - 1]);
}

std::size_t ExportTrials::first_out_of_line(std::span<const double> values) const {
  const std::optional<SizeFormula> formula = formula_at_corners(values);
  std::size_t trial = 0;
  while (formula && trial < values.size() && formula->at(sizes_[trial]) == values[trial]) ++trial;
  return trial;
}

std::optional<SizeFormula> ExportTrials::formula_for(std::span<const double> values) const {
  return first_out_of_line(values) == values.size() ? formula_at_corners(values) : std::nullopt;
}

void ExportTrials::check_same_work(const ExportTrace& trace, const AxisSizes& sizes) const {
  const ExportTrace& first = traces_.front();
  std::vector<Program::Id> found = work_in(trace), usual = work_in(first);
  const auto are_same = [&](Program::Id a, Program::Id b) { return trace.node(a).op == first.node(b).op; };
  if (!std::ranges::equal(found, usual, are_same) || trace.outputs.size() != first.outputs.size())
    axes_.refuse("the function applies other ops at ", axes_.text_of(sizes));
  found.insert(found.end(), trace.outputs.begin(), trace.outputs.end());
  usual.insert(usual.end(), first.outputs.begin(), first.outputs.end());
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Node& node = trace.node(found[i]);
    // What has no formula, such as the length after a strided convolution, is left to the file's operators.
    const auto is_in_line = [&](const std::function<double(const Node&)>& of) {
      std::vector<double> values;
      for (const ExportTrace& trial : traces_) values.push_back(of(trial.node(usual[i])));
      if (std::ranges::count(values, values[0]) == std::ssize(values)) return of(node) == values[0];
      const std::optional<SizeFormula> formula = formula_for(values);
      return !formula || formula->at(sizes) == of(node);
    };
    bool fits = node.rank() == first.node(usual[i]).rank();
    for (std::size_t axis = 0; fits && !is_tuple(node) && axis < node.rank(); ++axis)
      fits = is_in_line([&](const Node& each) { return static_cast<double>(each.extent(axis)); });
    fits = fits && is_in_line([](const Node& each) { return static_cast<double>(start_of_slice(each)); });
    if (!fits) {
      axes_.refuse("the ", node.op != nullptr ? node.op->name : "value", " of shape ", node.shape, " at ",
                   axes_.text_of(sizes), " is not in line with those at others");
    }
    if (node.literal && !is_in_line(literal_value))
      axes_.refuse("the number ", literal_value(node), " follows ", axes_.subject());
  }
}

}  // namespace pullback::detail
