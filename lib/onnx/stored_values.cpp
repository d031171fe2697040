#include "onnx/stored_values.hpp"

#include <cmath>

namespace pullback::detail {

bool are_same_constant(const Tensor& a, const Tensor& b) {
  if (Access::node(a) == Access::node(b)) return true;
  if (a.shape() != b.shape()) return false;
  const Tensor are_both_nan = (a != a) & (b != b);
  return all((a == b) | are_both_nan).item() != 0;
}

bool is_same_in_all(const TrialTraces& traces, std::size_t id) {
  const Tensor value = *Borrowed(&traces.front().node(id));
  return std::ranges::all_of(
      traces, [&](const Program& trace) { return are_same_constant(value, *Borrowed(&trace.node(id))); });
}

std::optional<std::int64_t> step_of_range(const TrialTraces& traces, std::size_t id) {
  const Tensor first = *Borrowed(&traces.front().node(id));
  if (first.rank() != 1 || first.size() < 2 || first.tracked()) return std::nullopt;
  const double step = first.at({1}) - first.at({0});
  const auto is_whole = [](double number) { return number == std::trunc(number) && std::abs(number) < 0x1p31; };
  const bool is_range = is_whole(step) && std::ranges::all_of(traces, [&](const Program& trace) {
                          const Tensor values = *Borrowed(&trace.node(id));
                          return values.size() > 0 && is_whole(values.at({0})) &&
                                 are_same_constant(values.at({0}) + step * arange(values.size(), f64), values.to(f64));
                        });
  return is_range ? std::optional(static_cast<std::int64_t>(step)) : std::nullopt;
}

std::vector<bool> stored_values(const TrialTraces& traces) {
  const ExportTrace& trace = traces.front();
  std::vector<bool> is_stored(trace.size());
  std::vector<bool> is_from_constants(trace.size());
  for (Program::Id id = 0; id < trace.size(); ++id) {
    const Node& node = trace.node(id);
    const bool is_known = !is_symbolic(node);
    is_from_constants[id] =
        is_known && !node.tracked && node.identity() == 0 &&
        std::ranges::all_of(trace.inputs(id), [&](Program::Id input) { return is_from_constants[input]; });
    if (trace.is_leaf(id)) {
      is_stored[id] = true;
      continue;
    }
    const bool lacks_export = !trace.is_expanded(id) && !has_export(*node.op);
    // A view could be far larger than what it shows.
    const bool is_folded =
        is_from_constants[id] && node.dtype == f64 && node.op->view == nullptr && is_same_in_all(traces, id);
    is_stored[id] = (is_known && lacks_export) || is_folded;
  }
  return is_stored;
}

std::vector<bool> needed_values(const ExportTrace& trace, const std::vector<bool>& is_stored) {
  std::vector<bool> needed(trace.size());
  for (const Program::Id output : trace.outputs) needed[output] = true;
  for (Program::Id id = trace.size(); id-- > 0;) {
    if (!needed[id] || is_stored[id]) continue;
    const RecurrentNode* const whole = trace.node_that_gives(id);
    for (const Program::Id input : whole != nullptr ? std::span(whole->inputs) : trace.inputs(id)) {
      if (input != Program::absent) needed[input] = true;
    }
  }
  return needed;
}

}  // namespace pullback::detail
