// Tensors with no history: constants, and the values of parameters and variables.
#pragma once

#include <pullback/operand.hpp>

#include "core/node.hpp"

namespace pullback::detail {

/// A rank-0 constant for a C++ number. The number must fit `dtype`.
Tensor literal(const Number& number, DType dtype);

/// A contiguous tensor with the values of `value`, no history, and `label`, whose share it takes over.
Tensor leaf(const Tensor& value, Label* label, bool tracked);

/// Gives a parameter a value of any shape and dtype, and keeps its identity and frozen state.
void replace_value(const Parameter& parameter, const Tensor& value);

void rename(const Parameter& parameter, std::string_view name);

}  // namespace pullback::detail
