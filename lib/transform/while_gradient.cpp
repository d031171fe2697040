// The gradient of a loop that ends by a flag is that of as many plain turns as it took.
//
// In a trace that number is not known, and no array can be sized for it. So the turns are split by its binary digits:
// for each power of two, a branch takes that many turns or none. Each of those loops has a fixed length, and its usual
// gradient.
#include <bit>
#include <pullback/ops/pointwise.hpp>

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

/// The branches here take the loop's inputs and then the number of turns that are left. They give its states and that number.
template <class Function>
SubprogramPtr branch_of(const Loop& loop, CacheKey key, const Function& advance) {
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

void advance_if_at_least(const Loop& loop, std::int64_t turns, const Subprogram& branch, Tensors& values) {
  const SubprogramPtr unchanged = branch_of(loop, CacheKey("no turns"), [](const Tensors& /*same*/) {});
  const Tensors results = apply_branch(values.back() >= turns, branch, *unchanged, values);
  std::copy_n(results.begin(), loop.states, values.begin());
  values.back() = results.back();
}

void advance_by_digits(const Loop& loop, int lowest, int end, Tensors& values) {
  for (int digit = end - 1; digit >= lowest; --digit) {
    const std::int64_t turns = std::int64_t{1} << digit;
    const SubprogramPtr branch = branch_of(loop, CacheKey("some turns", turns), [&](Tensors& given) {
      std::ranges::copy(run_loop(with_fixed_turns(loop, turns), part_of(given, 0, given.size() - 1)), given.begin());
      given.back() = given.back() - turns;
    });
    advance_if_at_least(loop, turns, *branch, values);
  }
}

Tensors by_binary_digits(const Loop& loop, Tensors values, const Tensor& turns) {
  const auto digits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(loop.turns)));
  values.push_back(turns);
  if (digits > low_digits) {
    const auto high_digits = [&](Tensors& given) { advance_by_digits(loop, low_digits, digits, given); };
    advance_if_at_least(loop, 1 << low_digits, *branch_of(loop, CacheKey("many turns", digits), high_digits), values);
  }
  advance_by_digits(loop, 0, std::min(digits, low_digits), values);
  return part_of(values, 0, loop.states);
}

}  // namespace

Tensor while_rule(const RuleInputs& rule) {
  if (!rule.shared.empty()) return rule.shared[rule.wanted];
  const auto loop = rule.node.attributes.as<Loop>();
  const Tensor turns = results_of(rule.y(), rule.node.inputs())[Loop::counter_state];
  const bool is_only_shown = is_for_equations();
  if (is_unknown(node_of(turns)) && !is_only_shown)
    return through(rule, [&](const Tensors& inputs) { return by_binary_digits(loop, inputs, turns); });

  Loop fixed = with_fixed_turns(loop, is_only_shown ? 1 : *value_of(turns, "while_loop").elements<std::int64_t>());
  if (is_only_shown) fixed.ending = Loop::Ending::unknown;
  const Flags is_tracked = spread_over_turns(fixed, tracked_among(rule.node.inputs()), Dependence::differentiable);
  const Tensors seeds(rule.of_results.begin(), rule.of_results.end());
  const Tensors gradients = loop_gradients(fixed, inputs_of(rule.node), {}, seeds, is_tracked, wanted_inputs(rule));
  rule.shared.assign(gradients.begin(), gradients.end());
  return rule.shared[rule.wanted];
}

}  // namespace pullback::detail
