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

/// For finding a signature, which is then compared in full. Every call that misses pays for it, and a module's bytes
/// make signatures long, so no term waits for the one before.
inline std::uint64_t lookup_hash(const JitArguments& arguments) {
  constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15U;
  std::uint64_t hash = 0;
  std::uint64_t position = 0;
  for (const std::uint64_t word : arguments.words.items()) {
    position += golden_ratio;
    const std::uint64_t product = (word ^ position) * golden_ratio;
    hash += product ^ (product >> 32);
  }
  return hash;
}

/// Adds the thread's modes, and which tracked tensors are the same.
void complete_signature(JitArguments& arguments);

}  // namespace pullback::detail
