#include <cmath>

#include "core/layout.hpp"
#include "ops/network/attention.hpp"
#include "ops/pointwise/pointwise.hpp"

namespace pullback::detail {

namespace {

/// Gives a mask whose first axis is the batch an axis of 1 for each that it leaves out after that.
Tensor by_sample(const Tensor& mask, const Shape& scores) {
  const Node& node = node_of(mask);
  Shape shape{node.extent(0)};
  while (shape.size() + node.rank() - 1 < scores.size()) shape.push_back(1);
  for (std::size_t axis = 1; axis < node.rank(); ++axis) shape.push_back(node.extent(axis));
  return reshaped(mask, shape);
}

}  // namespace

Tensor additive_mask(const AttentionOptions& options, const Shape& scores, DType dtype) {
  Tensor total;
  const auto check_fits = [&](const Tensor& mask, const Tensor& given, std::string_view name) {
    if (!broadcasts_to(mask.shape(), scores))
      fail("attention", "the ", name, " ", node_of(given), " does not broadcast to the scores ", scores);
  };
  const auto hide = [&](const Tensor& mask, bool where_true) {
    const Tensor others = total.defined() ? total : literal(0, dtype);
    total = where_true ? where(mask, -HUGE_VAL, others) : where(mask, others, -HUGE_VAL);
  };
  if (const Tensor& mask = options.mask; mask.defined()) {
    if (mask.dtype() == i64) fail("attention", "the mask must be boolean or float, but ", node_of(mask), " is i64");
    check_fits(mask, mask, "mask");
    if (mask.dtype() == boolean) {
      hide(mask, false);
    } else {
      total = convert(mask, dtype);
    }
  }
  for (const auto& [mask, name] : {std::pair{&options.visible, "mask .visible"},
                                   {&options.hidden, "mask .hidden"},
                                   {&options.key_padding, "mask .key_padding"}}) {
    if (!mask->defined()) continue;
    const Node& node = node_of(*mask);
    const bool is_padding = mask == &options.key_padding;
    if (node.dtype != boolean)
      fail("attention", "the ", name, " must be boolean, but ", node, " is ", node.dtype, ". A float one is .mask");
    if (is_padding ? node.rank() != 2 || scores.size() < 3 : node.rank() < 2) {
      fail("attention", "the ", name, " must be ",
           is_padding ? "[batch, keys]" : "[queries, keys] or [batch, queries, keys]", ", but is ", node,
           " for the scores ", scores);
    }
    const Tensor aligned = is_padding || node.rank() == 3 ? by_sample(*mask, scores) : *mask;
    check_fits(aligned, *mask, name);
    hide(aligned, mask != &options.visible);
  }
  return total;
}

}  // namespace pullback::detail
