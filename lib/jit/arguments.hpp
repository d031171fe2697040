// The parts of a signature that the library itself adds.
#pragma once

#include <pullback/jit.hpp>

#include "core/node.hpp"

namespace pullback::detail {

inline constexpr const char* has_capturing_stage = "uses a stage or activation that captures something";

/// Adds a node's dtype, shape, layout and traits.
inline void describe_form(JitArguments& arguments, const Node& node) {
  arguments(kind_word(node));
  for (const std::int64_t extent : node.shape) arguments(static_cast<std::uint64_t>(extent));
  for (std::size_t axis = 0; node.layout == Layout::strided && axis < node.rank(); ++axis)
    arguments(static_cast<std::uint64_t>(node.strides[axis]));
}

/// Adds the thread's modes, and which tracked tensors are the same.
void complete_signature(JitArguments& arguments);

}  // namespace pullback::detail
