#include "program/time_budget.hpp"

#include <algorithm>
#include <cmath>

#include "core/op.hpp"

namespace pullback::detail {
namespace {

constexpr double share_of_each_call = 0.01;

// The shares of a large op's time that a plan saves.
constexpr double saved_by_fusing = 0.2;
constexpr double saved_by_placing = 0.03;

/// A long run of hits must not pay for a long run of waste after it.
constexpr double largest_balance = 1e8;

}  // namespace

Work work_of(const Program& program, std::int64_t least_elements) {
  constexpr double operations_a_nanosecond = 100;
  Work work;
  for (Program::Id id = 0; id < program.size(); ++id) {
    if (program.is_leaf(id)) continue;
    const Node& node = program.node(id);
    const Cost cost = cost_of(node, program.operands(id));
    const double nanoseconds = (cost.arithmetic + cost.bytes) / operations_a_nanosecond;
    std::int64_t largest = node.size;
    for (const Program::Id input : program.inputs(id)) largest = std::max(largest, program.node(input).size);
    work.ops += 1;
    work.kernel_nanoseconds += nanoseconds;
    if (largest < least_elements) {
      work.small_ops += 1;
    } else {
      work.planned_saving += nanoseconds * (node.op->kind == OpKind::pointwise ? saved_by_fusing : saved_by_placing);
    }
  }
  return work;
}

void TimeBudget::count_calls(std::int64_t calls, double nanoseconds, double saved) {
  const double earned = static_cast<double>(calls) * (share_of_each_call * nanoseconds + saved);
  balance_ = std::min(balance_ + earned, largest_balance);
}

std::int64_t TimeBudget::skip_calls(double nanoseconds) {
  const auto calls = static_cast<std::int64_t>(std::ceil(-balance_ / (share_of_each_call * nanoseconds)));
  count_calls(calls, nanoseconds, 0);
  return calls;
}

}  // namespace pullback::detail
