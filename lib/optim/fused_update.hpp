// Updates a parameter and its buffers in one pass over memory, in place when nothing else can see them.
#pragma once

#include <array>
#include <pullback/optim.hpp>

#include "core/node.hpp"
#include "kernels/simd_target.hpp"

namespace pullback::detail {

inline constexpr std::size_t most_updated = 4;

/// Array 0 is the parameter, and the buffers follow.
inline const Tensor& array_of(const optim::Slot& slot, std::size_t i) {
  return i == 0 ? Access::value(slot.parameter) : slot.buffers[i - 1];
}

/// Where the next values of a slot's arrays go: over the present ones, unless something else can see those.
class SlotArrays {
 public:
  explicit SlotArrays(optim::Slot& slot);

  void* after(std::size_t i) const {
    return node_of(replacements_[i].defined() ? replacements_[i] : array_of(slot_, i)).data;
  }
  void commit();

 private:
  optim::Slot& slot_;
  std::array<Tensor, most_updated> replacements_;
};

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
