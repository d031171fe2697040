// Dropout with its settings as operands, so that a plan serves every mask.
#pragma once

#include <pullback/random.hpp>

#include "core/node.hpp"
#include "kernels/array/philox.hpp"

namespace pullback::detail {

/// Constants for the probability, and for a key that is drawn from `rng`.
std::array<Tensor, 2> dropout_operands(double p, Rng& rng);

inline kernels::DropoutMask dropout_mask(const Node& p, const Node& key) {
  return {*p.elements<double>(), *key.elements<std::uint64_t>()};
}

/// With `selects`, what is dropped becomes a selected zero.
Tensor apply_dropout(const Tensor& x, const Tensor& p, const Tensor& key, bool selects);

}  // namespace pullback::detail
