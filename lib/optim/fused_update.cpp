#include "optim/fused_update.hpp"

#include "core/layout.hpp"
#include "core/op.hpp"
#include "kernels/parallel.hpp"
#include "optim/slot_arrays.hpp"

namespace pullback::detail {

void fused_update(const kernels::PerTarget<UpdateLoop>& loops, const Coefficients& coefficients, optim::Slot& slot,
                  const Tensor& gradient) {
  const Node& slopes = value_of(gradient, "step");
  const RowMajor adjacent_gradient(slopes);
  UpdateArrays arrays{.gradient = adjacent_gradient.elements<void>(), .before = {}, .after = {}};
  const std::size_t count = 1 + slot.buffers.size();
  SlotArrays next(slot);
  for (std::size_t i = 0; i < count; ++i) {
    const Node& node = node_of(array_of(slot, i));
    if (node.size != slopes.size || node.dtype != slopes.dtype)
      fail("step", "the gradient ", slopes.dtype, " ", slopes, " does not fit ", node.dtype, " ", node);
    arrays.before[i] = node.data;
    arrays.after[i] = next.after(i);
  }

  constexpr std::int64_t group = 64;
  const auto& loop = kernels::for_this_processor(loops);
  if (slopes.size <= group) return loop(coefficients, arrays, slopes.dtype, 0, slopes.size), next.commit();
  kernels::parallel_for(kernels::divide_up(slopes.size, group),
                        0.15 * static_cast<double>(slopes.size) * static_cast<double>(count),
                        [&](std::int64_t begin, std::int64_t end) {
                          loop(coefficients, arrays, slopes.dtype, begin * group, std::min(end * group, slopes.size));
                        });
  next.commit();
}

}  // namespace pullback::detail
