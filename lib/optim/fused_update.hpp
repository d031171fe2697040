// Updates a parameter and its buffers in one pass over memory, in place when nothing else can see them.
#pragma once

#include <array>
#include <pullback/optim.hpp>

#include "kernels/simd_target.hpp"

namespace pullback::detail {

inline constexpr std::size_t most_updated = 4;

/// The numbers that an update rule needs, in an order of its own.
using Coefficients = std::array<double, 8>;

/// The parameter comes first, then its buffers.
struct UpdateArrays {
  const void* gradient;
  std::array<const void*, most_updated> before;
  std::array<void*, most_updated> after;
};

using UpdateLoop = void(const Coefficients&, const UpdateArrays&, DType dtype, std::int64_t begin, std::int64_t end);

void fused_update(const kernels::PerTarget<UpdateLoop>& loops, const Coefficients& coefficients, optim::Slot& slot,
                  const Tensor& gradient);

}  // namespace pullback::detail
