// Tensors with no history: constants, and the values of parameters and variables.
#pragma once

#include <pullback/operand.hpp>

#include "core/node.hpp"

namespace pullback::detail {

/// A rank-0 constant for a C++ number. The number must fit `dtype`.
Tensor literal(const Number& number, DType dtype);

/// A contiguous tensor with the values of `value`, no history, and `label`, whose share it takes over.
Tensor leaf(const Tensor& value, Label* label, bool tracked);

/// Gives a parameter's or buffer's cell a value of any shape and dtype. A parameter keeps its identity and frozen
/// state.
void give_value(const std::shared_ptr<Part>& cell, const Tensor& value);

/// `value` as it can take the place of `old`. Throws if its shape or dtype is another.
Tensor assignable(const Node& old, const Tensor& value);

}  // namespace pullback::detail
