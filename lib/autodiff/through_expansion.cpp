// Derivative rules for ops that have none written out. The op's results are made again from simpler ops, and a walk of
// that small graph gives the gradients of all its inputs at once.
#include "autodiff/walk.hpp"
#include "core/op.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/selected_zeros.hpp"

namespace pullback::detail {

Tensor through(const RuleInputs& rule, const std::function<Tensors(const Tensors&)>& function) {
  if (!rule.shared.empty()) return rule.shared[rule.wanted];
  const Op& op = *rule.node.op;
  Tensors operands;
  Tensors tracked;
  Tensors results;
  {
    const ModeGuard tracking(modes.tracking, true);
    for (std::size_t i = 0; i < rule.node.input_count; ++i) {
      // A node of its own, so that an input which feeds another is not credited with that path too.
      const Tensor input = rule.any_input(i);
      operands.push_back(input.tracked() ? depend(input, input) : input);
      if (input.tracked()) tracked.push_back(operands.back());
    }
    results = function(operands);
  }
  const std::span<const Tensor> given = op.several != nullptr ? rule.of_results : std::span(&rule.g, 1);
  Tensors seeds;
  for (std::size_t i = 0; i < given.size(); ++i)
    seeds.push_back(given[i].defined() ? as_gradient_of(node_of(results[i]), given[i]) : Tensor());
  std::vector<Cotangent> gradients = pulled_back(results, seeds, tracked);
  auto next = gradients.begin();
  for (const Tensor& operand : operands) rule.shared.push_back(operand.tracked() ? (next++)->whole() : Tensor());
  return rule.shared[rule.wanted];
}

Tensor through_expansion(const RuleInputs& rule) {
  return through(rule, [&](const Tensors& operands) {
    const Op& op = *rule.node.op;
    if (op.several != nullptr) return op.several->expansion(rule.node.attributes, operands);
    return Tensors{op.expansion(rule.node, operands)};
  });
}

}  // namespace pullback::detail
