// What all pointwise ops share: broadcasting, and the slopes that their rules are written in.
#pragma once

#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>

#include "core/op.hpp"
#include "ops/promotion.hpp"

namespace pullback::detail {

/// Broadcasts the shapes, and takes the dtype of the last input.
void pointwise_shape(Node& result, Inputs inputs);

template <DType dtype>
void pointwise_shape_as(Node& result, Inputs inputs) {
  pointwise_shape(result, inputs);
  result.dtype = dtype;
}

inline kernels::Loop loop_of(const Op& op, DType last_input) {
  return kernels::for_this_processor(op.loops)[static_cast<std::size_t>(last_input)];
}

/// The loop of `+`, for kernels that add in place.
kernels::Loop addition_loop(DType dtype);

void pointwise_kernel(const Node& result, Inputs inputs);

/// Completes the `Op` of a definition, which is a struct with a `name`, a `notation`, and where they apply `reads`,
/// `derivative`, `cost`, `onnx` and a `result` dtype. pointwise_definition-inl.hpp adds its `loops`.
template <class Definition>
constexpr Op define_pointwise(const kernels::PerTarget<const kernels::Loops>& loops) {
  Op op{.name = Definition::name,
        .notation = Definition::notation,
        .shape = pointwise_shape,
        .kernel = pointwise_kernel,
        .loops = loops};
  if constexpr (requires { Definition::result; }) op.shape = pointwise_shape_as<Definition::result>;
  if constexpr (requires { &Definition::derivative; }) op.derivative = Definition::derivative;
  if constexpr (requires { Definition::reads; }) op.reads = Definition::reads;
  if constexpr (requires { Definition::onnx; }) op.onnx = Definition::onnx;
  if constexpr (requires { Definition::cost; }) op.element_cost = Definition::cost;
  return op;
}

/// The rule of an op that is flat wherever it is smooth.
inline Tensor zero_derivative(const Rule& /*rule*/) { return {}; }

/// gradient / divisor, but 0 where `gradient` is 0.
Tensor chain_divide(const Operand& gradient, const Operand& divisor);

/// a · b, but 0 where either is 0. For a product of two gradients, or of a gradient and a choice.
Tensor chain_both(const Operand& a, const Operand& b);

// chain(g, slope) with the slope worked out in the same pass, from the op's result y or its operands.
Tensor sigmoid_chain(const Tensor& g, const Tensor& y);
Tensor tanh_chain(const Tensor& g, const Tensor& y);
Tensor relu_chain(const Tensor& g, const Tensor& y);
Tensor square_chain(const Tensor& g, const Tensor& x);
Tensor gelu_chain(const Tensor& g, const Tensor& x);

}  // namespace pullback::detail
