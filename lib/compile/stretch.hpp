// A stretch of ops that were put off, as flat lists.
#pragma once

#include <vector>

#include "core/op.hpp"

namespace pullback::detail {

/// A value's number within a stretch. Each comes after its inputs.
using Id = std::uint32_t;
inline constexpr Id no_id = UINT32_MAX;

struct Stretch {
  struct Value {
    Node* node;
    std::uint32_t first_input = 0;
    std::uint32_t input_count = 0;  ///< 0 for a value from outside, which has its elements already.
    std::uint32_t count = 0;        ///< Free for whoever walks the stretch.
    bool held = false;              ///< Its elements are wanted after the stretch has run.
  };

  Node& node(Id id) const { return *values[id].node; }
  std::span<const Id> input_ids(Id id) const {
    return std::span(ids).subspan(values[id].first_input, values[id].input_count);
  }
  Inputs inputs(Id id) const { return std::span(nodes).subspan(values[id].first_input, values[id].input_count); }

  std::vector<Value> values;
  std::vector<Id> ids;       ///< Every op's inputs, one op after another.
  std::vector<Node*> nodes;  ///< The same inputs.
  /// All that a plan depends on. Two stretches with one key differ only in the elements of their outside values.
  std::vector<std::uint64_t> key;
};

/// Runs the ops one by one, and frees each value after its last use.
void run_unplanned(Stretch& stretch);

}  // namespace pullback::detail
