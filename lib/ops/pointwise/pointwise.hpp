// What all pointwise ops share: broadcasting, and the slopes that their rules are written in.
#pragma once

#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>

#include "core/op.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/selected_zeros.hpp"

namespace pullback::detail {

/// Broadcasts the shapes.
void pointwise_shape(Node& result, Inputs inputs);

inline kernels::Loop loop_of(const Op& op, DType last_input) {
  return kernels::for_this_processor(op.loops)[static_cast<std::size_t>(last_input)];
}

void pointwise_kernel(const Node& result, Inputs inputs);
bool pointwise_code(CodeWriter& w, const Node& result, Inputs inputs);

/// Completes the `Op` of a definition, which is a struct with a `name`, and where they apply `notation`, `expansion`,
/// `reads`, `derivative`, `cost`, `selects`, `onnx`, `stablehlo` and a `result` dtype. pointwise_definition-inl.hpp
/// adds its `loops` and `formula`.
template <class Definition>
constexpr Op define_pointwise(const kernels::PerTarget<const kernels::Loops>& loops) {
  Op op{.name = Definition::name,
        .kind = OpKind::pointwise,
        .shape = pointwise_shape,
        .kernel = pointwise_kernel,
        .loops = loops};
  if constexpr (requires { Definition::notation; }) op.notation = Definition::notation;
  if constexpr (requires { &Definition::expansion; }) op.expansion = Definition::expansion;
  if constexpr (requires { Definition::result; }) op.result_dtype = Definition::result;
  if constexpr (requires { &Definition::derivative; }) op.derivative = Definition::derivative;
  if constexpr (requires { Definition::reads; }) op.reads = Definition::reads;
  if constexpr (requires { Definition::onnx; }) op.onnx = Definition::onnx;
  if constexpr (requires { Definition::cost; }) op.element_cost = Definition::cost;
  if constexpr (requires { Definition::selects; }) op.selects = Definition::selects;
  if constexpr (requires { Definition::needs_no_trap_guard; }) op.needs_no_trap_guard = Definition::needs_no_trap_guard;
  if constexpr (Definition::has_formula()) {
    op.code = pointwise_code;
    op.formula = Definition::formula;
  }
  if constexpr (requires { Definition::stablehlo; }) {
    op.stablehlo = Definition::stablehlo;
  } else {
    op.stablehlo = {.write = Definition::lowered_formula};
  }
  return op;
}

/// For a function that XLA's own polynomials get wrong in the last digits of an f32: the op `name`, worked out in f64.
hlo::Value lowered_in_f64(const LoweredOp& op, std::string_view name);

inline constexpr auto zero_derivative = slopes::of_steps<RuleInputs>;

Tensor hardswish_slope(const Tensor& x);
/// `leaky_relu` with a slope that broadcasts to `x`.
Tensor prelu(const Tensor& x, const Tensor& slope);

// chain(g, slope) with the slope worked out in the same pass.
Tensor squared_error_chain(const Tensor& g, const Tensor& a, const Tensor& b);
Tensor huber_chain(const Tensor& g, const Tensor& a, const Tensor& b, const Tensor& delta);
Tensor gelu_chain(const Tensor& g, const Tensor& x);
Tensor gelu_tanh_chain(const Tensor& g, const Tensor& x);
Tensor silu_chain(const Tensor& g, const Tensor& x);
Tensor elu_chain(const Tensor& g, const Tensor& x, const Tensor& alpha);
Tensor leaky_relu_chain(const Tensor& g, const Tensor& x, const Tensor& slope);

/// The slope of clip(x, low, high) by `x`, times g.
Tensor within_bounds(const Tensor& g, const Tensor& x, const Tensor& low, const Tensor& high);

/// !(a ≤ b)
Tensor greater_or_nan(const Operand& a, const Operand& b);

/// For expansions: x · factor, where the factor falls to 0 faster than `x` grows, so that 0 · ∞ is 0.
inline Tensor times_vanishing(const Tensor& x, const Tensor& factor) {
  return set_selective(chain_constant(x, factor), false);
}

/// For the export of a function x · gate(x) that is 0 far to the left: its input, with a finite number for −∞. The
/// nodes that follow keep the pattern that runtimes fuse.
inline OnnxWriter::Name bounded_below(OnnxWriter& w) { return w.add("Max", {w.x(), w.number(-1e30)}); }

/// 1 where an element is the maximum or minimum that it went into, as a NaN always is, and 0 elsewhere.
Tensor indicator_of_extreme(const Tensor& x, const Tensor& extreme);

/// (x − centre) · scale + shift
Tensor rescaled(const Tensor& x, const Tensor& centre, const Tensor& scale, const Operand& shift);

}  // namespace pullback::detail
