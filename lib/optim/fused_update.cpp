#include "optim/fused_update.hpp"

#include "core/cell.hpp"
#include "core/layout.hpp"
#include "core/op.hpp"
#include "kernels/parallel.hpp"

namespace pullback::detail {

void fused_update(const kernels::PerTarget<UpdateLoop>& loops, const Coefficients& coefficients, optim::Slot& slot,
                  const Tensor& gradient) {
  const Node& slopes = value_of(gradient, "step");
  const Adjacent adjacent_gradient(slopes);
  UpdateArrays arrays{.gradient = adjacent_gradient.elements<void>(), .before = {}, .after = {}};
  const std::size_t count = 1 + slot.buffers.size();
  const auto held = [&](std::size_t i) -> const Tensor& {
    return i == 0 ? Access::value(slot.parameter) : slot.buffers[i - 1];
  };

  std::array<Tensor, most_updated> replacements;
  for (std::size_t i = 0; i < count; ++i) {
    const Node& node = value_of(held(i), "step");
    if (node.size != slopes.size || node.dtype != slopes.dtype)
      fail("step", "the gradient ", slopes.dtype, " ", slopes, " does not fit ", node.dtype, " ", node);
    arrays.before[i] = arrays.after[i] = node.data;
    // A graph that was kept must be able to tell that the parameter has left it behind.
    if (is_sole_holder(node) && !node.literal && !(node.has(trait::under_kept_graph) && node.consumers() > 0)) continue;
    replacements[i] = uninitialised(node.shape, node.dtype, "step");
    Node& replacement = node_of(replacements[i]);
    replacement.label = retain(node.label);
    replacement.tracked = node.tracked;
    arrays.after[i] = replacement.data;
  }

  constexpr std::int64_t group = 64;
  const auto& loop = kernels::for_this_processor(loops);
  kernels::parallel_for(kernels::divide_up(slopes.size, group),
                        0.15 * static_cast<double>(slopes.size) * static_cast<double>(count),
                        [&](std::int64_t begin, std::int64_t end) {
                          loop(coefficients, arrays, slopes.dtype, begin * group, std::min(end * group, slopes.size));
                        });
  replacements[0].defined() ? put(cell_of(slot.parameter), std::move(replacements[0]))
                            : static_cast<void>(++node_of(held(0)).label->version);
  for (std::size_t i = 1; i < count; ++i) {
    if (replacements[i].defined()) slot.buffers[i - 1] = std::move(replacements[i]);
  }
}

}  // namespace pullback::detail
