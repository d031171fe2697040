// Ops that a user defines. Each is an `Op` that is made at run time, and the nodes of its results keep it alive.
#include "pullback/custom_op.hpp"

#include <deque>

#include "core/failure.hpp"
#include "core/layout.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/selected_zeros.hpp"
#include "ops/support/users_rule.hpp"

namespace pullback {

using namespace detail;

struct CustomOp::Parts : Op {
  explicit Parts(OpDefinition given) : definition(std::move(given)) {
    name = definition.name;
    kernel = [](const Node& result, Inputs inputs) {
      const Kernel& body = of(result).kernel;
      const ModeScope plain({.tracking = false, .default_dtype = modes.default_dtype});
      if (result.dtype == f32) {
        call(body.for_float, result, inputs);
      } else {
        call(body.for_double, result, inputs);
      }
    };
    derivative = pull_back;
    reads.fill(reads_inputs | reads_result);
    immediate = true;
    has_users_rule = true;
  }

  static const OpDefinition& of(const Node& node) { return static_cast<const Parts*>(node.op)->definition; }

  template <class T>
  static void call(const Kernel::Function<T>& body, const Node& result, Inputs inputs) {
    std::deque<RowMajor> copies;
    KernelInputs<T> x;
    for (const Node* input : inputs) {
      x.elements.emplace_back(copies.emplace_back(*input).elements<T>(), input->size);
      x.shapes.push_back(input->shape);
    }
    std::fill_n(result.elements<T>(), result.size, T{});
    const std::span<T> y(result.elements<T>(), static_cast<std::size_t>(result.size));
    body(y, x);
    // A rule may hand its gradient to a kernel, whose negative zeros mean nothing.
    if (result.has(trait::selective)) std::ranges::for_each(y, [](T& value) { value += 0; });
  }

  /// The user's rule gives every gradient at once.
  static Tensor pull_back(const RuleInputs& r) {
    const OpDefinition& op = of(r.node);
    if (r.shared.empty()) {
      if (!op.derivative) fail(op.name, "it was defined without a derivative. Give it one, or detach() its inputs");
      std::vector<Tensor> x;
      for (std::size_t i = 0; i < r.node.input_count; ++i) x.push_back(r.any_input(i));
      const std::vector<Tensor> gradients = op.derivative(as_selective(r.g), x, r.y());
      check_gradient_count(op.name, gradients.size(), x.size());
      r.shared.assign(gradients.begin(), gradients.end());
    }
    return checked_gradient(op.name, r.shared[r.wanted], r.wanted, *r.node.inputs()[r.wanted]);
  }

  Shape shape_for(const std::vector<Tensor>& inputs) const {
    std::vector<Shape> shapes;
    for (const Tensor& input : inputs) {
      shapes.push_back(input.shape());
      if (!definition.shape && shapes.back() != shapes[0])
        fail(name, "shapes differ, and it has no shape rule: ", node_of(inputs[0]), " and ", node_of(input));
    }
    return definition.shape ? definition.shape(shapes) : shapes[0];
  }

  OpDefinition definition;
};

Tensor CustomOp::operator()(const std::vector<Tensor>& inputs) const {
  const Promotion dtype = common_dtype(inputs, Domain::floats, parts_->name);
  const Shape shape = parts_->shape_for(inputs);
  const bool has_kernel_for_dtype = parts_->definition.kernel.for_float || dtype == f64;
  Tensor result = run_converted(*parts_, inputs, has_kernel_for_dtype ? dtype : Promotion(f64), {}, &shape);
  hold_definition(node_of(result), parts_);
  return convert(result, dtype);
}

CustomOp custom_op(OpDefinition definition) {
  note_side_effect("defines a custom op, whose kernel may refer to its local variables");
  if (definition.name.empty()) fail("custom_op", "the op needs a name");
  if (!definition.kernel.for_double) fail("custom_op", definition.name, " needs a kernel");
  return CustomOp(std::make_shared<const CustomOp::Parts>(std::move(definition)));
}

}  // namespace pullback
