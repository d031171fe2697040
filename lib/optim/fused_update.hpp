// Updates a parameter and its buffers in one pass over memory, in place when nothing else can see them.
#pragma once

#include <array>
#include <pullback/optim.hpp>

#include <span>

#include "core/op.hpp"
#include "kernels/codegen/symbolic_vector.hpp"
#include "kernels/simd/simd_target.hpp"
#include "stablehlo/function.hpp"

namespace pullback::detail {

/// The numbers that an update rule needs, in an order of its own.
using Coefficients = std::array<double, 8>;

/// The parameter comes first, then its buffers.
struct UpdateArrays {
  const void* gradient;
  std::array<const void*, most_next_values> before;
  std::array<void*, most_next_values> after;
};

using UpdateLoop = void(const Coefficients&, const UpdateArrays&, DType dtype, std::int64_t begin, std::int64_t end);

/// A rule's loops, and the same arithmetic as machine code and as StableHLO. Those two take the coefficients, the
/// gradient and then the arrays, which they replace.
struct UpdateKernels {
  kernels::PerTarget<UpdateLoop> loops;
  void (*formula)(std::span<kernels::Bundle> operands, bool is_double);
  void (*stablehlo)(std::span<hlo::Value> operands, bool is_double);
};

/// One update of one parameter.
struct FusedUpdate {
  const UpdateKernels* kernels = nullptr;
  Coefficients coefficients{};
};

void fused_update(const FusedUpdate& update, optim::Slot& slot, const Tensor& gradient);

/// `fused_update` as an op, which gives the next value of each of `arrays`. Only a plan or a device can run it.
PoolVector<Tensor> next_values(const UpdateKernels& kernels, const Tensor& coefficients, const Tensor& gradient,
                               std::span<const Tensor> arrays);

}  // namespace pullback::detail
