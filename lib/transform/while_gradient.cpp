// The gradient of a loop that ends by a flag is that of as many plain turns as it took.
//
// In a trace that number is not known, and no array can be sized for it. So the turns are split by its binary digits:
// for each power of two, a branch takes that many turns or none. Each of those loops has a fixed length, and its usual
// gradient. Where the number is known the same loops run with no branches, so that the terms of a gradient are added in
// the same order.
#include <bit>
#include <pullback/ops/pointwise.hpp>

#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"
#include "transform/branch.hpp"
#include "transform/loop.hpp"
#include "transform/subprogram_rules.hpp"

namespace pullback::detail {
namespace {

/// Most loops are short, and pass all the higher digits in one branch.
constexpr int low_digits = 4;

Loop with_fixed_turns(const Loop& loop, std::int64_t turns) {
  Loop fixed = loop;
  fixed.turns = turns;
  fixed.ending = Loop::Ending::after_turns;
  return fixed;
}

/// Changes a list of the loop's inputs, followed by the number of turns that are left. Only the states and that number
/// change.
using Advance = std::function<void(Tensors& values)>;

SubprogramPtr branch_of(const Loop& loop, CacheKey key, const Advance& advance) {
  key.add(loop.body->serial);
  return cached(key, [&] {
    Tensors stand_ins = stand_ins_for(*loop.body);
    stand_ins.push_back(stand_in_of({}, i64));
    return trace_subprogram(stand_ins, [&] {
      Tensors values = stand_ins;
      advance(values);
      return all_defined({part_of(values, 0, loop.states), {values.back()}});
    });
  });
}

/// `key` says what `advance` does.
void advance_if_at_least(const Loop& loop, std::int64_t turns, const CacheKey& key, const Advance& advance,
                         Tensors& values) {
  Tensors results;
  if (is_unknown(node_of(values.back()))) {
    const SubprogramPtr no_turns = branch_of(loop, CacheKey("no turns"), [](const Tensors& /*same*/) {});
    results = apply_branch(values.back() >= turns, *branch_of(loop, key, advance), *no_turns, values);
  } else {
    if (*value_of(values.back(), "while_loop").elements<std::int64_t>() < turns) return;
    // Each gets a node of its own, where its gradient is summed as within a branch.
    for (const Tensor& value : values) results.push_back(unchanged(value));
    advance(results);
  }
  std::copy_n(results.begin(), loop.states, values.begin());
  values.back() = results.back();
}

void advance_by_digits(const Loop& loop, int lowest, int end, Tensors& values) {
  for (int digit = end - 1; digit >= lowest; --digit) {
    const std::int64_t turns = std::int64_t{1} << digit;
    const auto take_turns = [&](Tensors& given) {
      std::ranges::copy(apply_loop(with_fixed_turns(loop, turns), part_of(given, 0, given.size() - 1)), given.begin());
      given.back() = given.back() - turns;
    };
    advance_if_at_least(loop, turns, CacheKey("some turns", turns), take_turns, values);
  }
}

Tensors by_binary_digits(const Loop& loop, Tensors values, const Tensor& turns) {
  const auto digits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(loop.turns)));
  values.push_back(turns);
  if (digits > low_digits) {
    const auto high_digits = [&](Tensors& given) { advance_by_digits(loop, low_digits, digits, given); };
    advance_if_at_least(loop, 1 << low_digits, CacheKey("many turns", digits), high_digits, values);
  }
  advance_by_digits(loop, 0, std::min(digits, low_digits), values);
  return part_of(values, 0, loop.states);
}

}  // namespace

Tensor while_rule(const RuleInputs& rule) {
  const auto loop = rule.node.attributes.as<Loop>();
  if (!is_for_equations()) {
    return through(rule, [&](const Tensors& inputs) {
      return by_binary_digits(loop, inputs, results_of(rule.y(), rule.node.inputs())[Loop::counter_state]);
    });
  }
  const auto gradients = [&] {
    Loop shown = with_fixed_turns(loop, 1);
    shown.ending = Loop::Ending::unknown;
    const Flags is_tracked = spread_over_turns(shown, tracked_among(rule.node.inputs()), Dependence::differentiable);
    const Tensors seeds(rule.of_results.begin(), rule.of_results.end());
    return loop_gradients(shown, inputs_of(rule.node), {}, seeds, is_tracked, wanted_inputs(rule));
  };
  return rule.all_at_once(gradients)[rule.wanted];
}

}  // namespace pullback::detail
