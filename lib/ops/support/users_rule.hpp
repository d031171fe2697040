// What is asked of the gradients that a user's rule gives.
#pragma once

#include "core/failure.hpp"
#include "core/node.hpp"

namespace pullback::detail {

inline void check_gradient_count(std::string_view name, std::size_t gradients, std::size_t inputs) {
  if (gradients != inputs) fail(name, "its derivative gave ", gradients, " gradients for ", inputs, " inputs");
}

/// That of input number `i`, in the dtype of its gradients.
inline Tensor checked_gradient(std::string_view name, const Tensor& gradient, std::size_t i, const Node& input) {
  if (!gradient.defined()) return {};
  if (gradient.shape() != input.shape)
    fail(name, "its derivative gave ", gradient.shape(), " for input ", i, ", which is ", input.shape);
  const DType dtype = widened(input.dtype);
  return gradient.dtype() == dtype && !node_of(gradient).has(trait::weak) ? gradient : gradient.to(dtype);
}

}  // namespace pullback::detail
