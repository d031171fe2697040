// The result of `custom_vjp` is a view of the function's own, whose other inputs are the function's arguments.
//
// Eagerly the op holds the user's rule, and calls it in the backward pass. A trace may be run or differentiated long
// after the rule's captures have gone or changed. So there the rule is traced at once, and the op holds that
// subprogram. What it captured then follows the arguments among the op's inputs.
#include <pullback/custom_vjp.hpp>
#include <pullback/ops/pointwise.hpp>

#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/results.hpp"
#include "ops/support/selected_zeros.hpp"
#include "ops/support/users_rule.hpp"
#include "program/interpret.hpp"
#include "transform/batched_function.hpp"
#include "transform/subprogram_rules.hpp"
#include "transform/traced_function.hpp"

namespace pullback::detail {
namespace {

constexpr std::string_view vjp_name = "custom_vjp";

/// A rule may call its own function, whose rule is then traced in turn. Each level serves one more order of derivative.
constexpr int most_nested_rules = 4;
constinit thread_local int nested_rules = 0;

/// The op's attributes. Past the deepest level it has no rule.
struct CustomRule {
  const DerivativeRule* function;
  const Subprogram* program;  ///< It takes g, y and then the op's other inputs, and gives a gradient for each argument.
  std::size_t arguments;
};

Tensor has_any_unselected(const Tensor& g) {
  const NoGrad no_grad;
  const Tensor plain = set_selective(depend(g, g), false);
  return any((plain != 0) | (1 / plain > 0));
}

/// A rule need not give 0 for a gradient of 0. But it must give nothing where nothing depends on the result, as in a
/// branch that a sample did not take.
Tensors gradients_from(const DerivativeRule& rule, const Tensor& g, const Tensors& x, const Tensor& y) {
  Tensors gradients = rule(as_gradient_of(node_of(y), g), x, y);
  check_gradient_count(vjp_name, gradients.size(), x.size());
  const Tensor is_used = is_selective(g) && !is_for_equations() ? has_any_unselected(g) : Tensor();
  for (std::size_t i = 0; i < x.size(); ++i) {
    Tensor& gradient = gradients[i];
    gradient = is_float(x[i].dtype()) ? checked_gradient(vjp_name, gradient, i, node_of(x[i])) : Tensor();
    if (gradient.defined() && is_used.defined()) gradient = where(is_used, gradient, selected_zero(gradient.dtype()));
  }
  return gradients;
}

Tensor pull_back_by_rule(const RuleInputs& r) {
  const auto rule = r.node.attributes.as<CustomRule>();
  if (r.wanted == 0 || r.wanted > rule.arguments) return RuleInputs::none();
  if (r.shared.empty()) {
    if (rule.function == nullptr && rule.program == nullptr)
      fail(vjp_name, "in a trace, a rule that calls such a function gives derivatives only up to order ",
           most_nested_rules);

    const Tensors others = part_of(inputs_of(r.node), 1, r.node.input_count);
    const Tensors gradients = rule.function != nullptr
                                  ? gradients_from(*rule.function, r.g, others, r.y())
                                  : interpret_with_checks(rule.program->program(),
                                                          all_defined({{as_gradient_of(r.node, r.g), r.y()}, others}));
    r.shared.assign(gradients.begin(), gradients.end());
  }
  return r.shared[r.wanted - 1];
}

Tensor with_rule(const CustomRule& rule, std::shared_ptr<const void> owner, const Tensors& inputs);

/// Every sample has a gradient of its own by each argument, so all of those are batched.
Tensor batch_custom_vjp(const BatchedOp& b) {
  auto rule = b.node.attributes.as<CustomRule>();
  Tensors inputs;
  Flags is_batched{true};
  for (std::size_t i = 0; i < b.x.size(); ++i) {
    is_batched.push_back(i <= rule.arguments || b.is_batched(i));
    inputs.push_back(is_batched.back() ? b.full(i) : b.x[i]);
  }
  if (rule.program == nullptr) return b.apply(inputs, b.node.attributes, b.shape());
  const SubprogramPtr batched = batched_subprogram(*rule.program, is_batched, b.size);
  rule.program = batched.get();
  return with_rule(rule, batched, inputs);
}

constexpr Op custom_vjp_op{
    .name = vjp_name,
    .batch = batch_custom_vjp,
    .notation = {.text = "custom_vjp(#+)", .latex = "\\operatorname{custom\\_vjp}(#+)"},
    .programs =
        [](const Attributes& attributes) {
          const Subprogram* const program = attributes.as<CustomRule>().program;
          return program != nullptr ? PoolVector<const Subprogram*>{program} : PoolVector<const Subprogram*>{};
        },
    .view = same_view,
    .derivative = pull_back_by_rule,
    .reads = {0, reads_inputs | reads_result, reads_inputs | reads_result},
    .onnx = {.write = export_as_input},
    .stablehlo = {.write = lower_as_input},
};

Tensor with_rule(const CustomRule& rule, std::shared_ptr<const void> owner, const Tensors& inputs) {
  Tensor result = run(use<custom_vjp_op>(), nodes_of(inputs), Attributes::of(rule));
  set_chosen_traits(node_of(result), node_of(inputs[0]).traits);
  hold_definition(node_of(result), std::move(owner));
  return result;
}

Program traced_rule(const DerivativeRule& rule, const Tensor& y, const Tensors& x) {
  const ModeGuard deeper(nested_rules, nested_rules + 1);
  Tensors stand_ins{derivative_stand_in(node_of(y)), stand_in_like(node_of(y))};
  for (const Tensor& argument : x) stand_ins.push_back(stand_in_like(node_of(argument)));
  FunctionTrace trace(vjp_name, stand_ins, FunctionTrace::Runs::once);
  Tensors gradients = gradients_from(rule, stand_ins[0], part_of(stand_ins, 2, stand_ins.size()), stand_ins[1]);
  for (std::size_t i = 0; i < x.size(); ++i)
    gradients[i] = is_float(x[i].dtype()) ? filled_derivative(node_of(x[i]), gradients[i]) : stand_ins[2 + i];
  return trace.finish(gradients, 1);
}

}  // namespace

Tensor call_with_rule(const ScalarFunction& function, const std::shared_ptr<const DerivativeRule>& rule,
                      const Tensors& arguments) {
  Tensors detached = arguments;
  for (Tensor& argument : detached) {
    // Not `detach`, which an export would keep. A file has no such rule, and so gets the derivative of the function's
    // ops.
    const NoGrad no_grad;
    if (argument.defined() && argument.tracked()) argument = depend(argument, argument);
  }
  Tensor y = function(detached);
  if (!is_float(node_of(y, vjp_name).dtype))
    fail(vjp_name, "only floats have derivatives, but the result ", node_of(y), " is ", y.dtype());
  if (!modes.tracking) return y;
  if (y.tracked()) {
    fail(vjp_name,
         "the function uses a tracked tensor that is not among its arguments, and the rule could give that no "
         "gradient. ",
         "Pass it as an argument, or detach() it");
  }
  const Tensors x = all_defined({arguments});
  if (std::ranges::none_of(x, &Tensor::tracked)) return y;

  const Tensors inputs = all_defined({{y}, x});
  const bool is_traced =
      is_for_replay() || std::ranges::any_of(nodes_of(inputs), [](const Node* node) { return is_symbolic(*node); });
  if (!is_traced) return with_rule({rule.get(), nullptr, x.size()}, rule, inputs);
  if (nested_rules == most_nested_rules)
    return with_rule({nullptr, nullptr, x.size()}, std::make_shared<char>(), inputs);
  const Program traced = traced_rule(*rule, y, x);
  Tensors captured;
  gather_captured(traced, captured);
  const SubprogramPtr program = Subprogram::of(traced, captured);
  return with_rule({nullptr, program.get(), x.size()}, program, all_defined({inputs, captured}));
}

}  // namespace pullback::detail
