#include "core/op.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"
#include "ops/support/selected_zeros.hpp"
#include "pullback/autodiff.hpp"

namespace pullback::detail {

Tensor through_expansion(const RuleInputs& rule) {
  if (!rule.shared.empty()) return rule.shared[rule.wanted];
  std::vector<Tensor> operands, tracked;
  Tensor result, seed = rule.g;
  {
    const ModeGuard tracking(modes.tracking, true);
    for (std::size_t i = 0; i < rule.node.input_count; ++i) {
      // A node of its own, so that an input which feeds another is not credited with that path too.
      const Tensor input = rule.any_input(i);
      operands.push_back(input.tracked() ? depend(input, input) : input);
      if (input.tracked()) tracked.push_back(operands.back());
    }
    if (const SeveralResults* several = rule.node.op->several) {
      std::vector<Tensor> results = several->expansion(rule.node.attributes, operands), seeds;
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (!rule.of_results[i].defined()) continue;
        results[seeds.size()] = results[i];
        seeds.push_back(rule.of_results[i]);
      }
      result = end_to_end(std::span(results).first(seeds.size()));
      seed = end_to_end(seeds);
    } else {
      result = rule.node.op->expansion(rule.node, operands);
    }
    for (const Tensor& operand : tracked) result = depend(result, operand);
  }
  const std::vector<Tensor> gradients = grad(result, tracked, as_selective(seed));
  auto next = gradients.begin();
  for (const Tensor& operand : operands) rule.shared.push_back(operand.tracked() ? *next++ : Tensor());
  return rule.shared[rule.wanted];
}

}  // namespace pullback::detail
