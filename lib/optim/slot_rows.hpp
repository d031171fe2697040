// Reads and writes some rows of a parameter and of its buffers.
#pragma once

#include <pullback/optim.hpp>

#include "core/node.hpp"

namespace pullback::detail {

class SlotArrays;
struct SlotState;

struct SlotRows {
  /// `indices` is a vector, with each row once and none negative.
  SlotRows(const SlotState& slot, const Tensor& indices);

  /// In place, unless something else can see the array.
  void write_to(const SlotState& slot) const;
  /// Writes the rows where `arrays` have been made for it. It needs no more memory.
  void write_to(SlotArrays& arrays) const;

  Tensor rows;
  PoolVector<Tensor> values;  ///< The parameter's, and then each buffer's.
};

}  // namespace pullback::detail
