#include "optim/fused_update.hpp"

#include "core/cell.hpp"
#include "core/layout.hpp"
#include "core/op.hpp"
#include "kernels/parallel.hpp"

namespace pullback::detail {

SlotArrays::SlotArrays(optim::Slot& slot) : slot_(slot) {
  for (std::size_t i = 0; i <= slot.buffers.size(); ++i) {
    const Node& node = value_of(array_of(slot, i), "step");
    // A graph that was kept must be able to tell that the parameter has left it behind.
    const bool is_under_graph = node.has(trait::under_kept_graph) && node.consumers() > 0;
    if (is_sole_holder(node) && !node.literal && !is_under_graph && node.layout == Layout::contiguous) continue;
    replacements_[i] = uninitialised(node.shape, node.dtype, "step");
    node_of(replacements_[i]).label = retain(node.label);
    node_of(replacements_[i]).tracked = node.tracked;
  }
}

void SlotArrays::commit() {
  replacements_[0].defined() ? put(cell_of(slot_.parameter), std::move(replacements_[0]))
                             : static_cast<void>(++node_of(array_of(slot_, 0)).label->version);
  for (std::size_t i = 0; i < slot_.buffers.size(); ++i) {
    if (replacements_[i + 1].defined()) slot_.buffers[i] = std::move(replacements_[i + 1]);
  }
}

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
  kernels::parallel_for(kernels::divide_up(slopes.size, group),
                        0.15 * static_cast<double>(slopes.size) * static_cast<double>(count),
                        [&](std::int64_t begin, std::int64_t end) {
                          loop(coefficients, arrays, slopes.dtype, begin * group, std::min(end * group, slopes.size));
                        });
  next.commit();
}

}  // namespace pullback::detail
