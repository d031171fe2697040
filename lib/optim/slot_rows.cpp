#include "optim/slot_rows.hpp"

#include <cstring>

#include "core/layout.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/shapes/views.hpp"
#include "optim/slot_arrays.hpp"

namespace pullback::detail {

SlotRows::SlotRows(const optim::Slot& slot, const Tensor& indices) : rows(contiguous(indices)) {
  const NoGrad no_grad;
  for (std::size_t i = 0; i <= slot.buffers.size(); ++i) values.push_back(take_unchecked(array_of(slot, i), rows, 0));
}

void SlotRows::write_to(optim::Slot& slot) const {
  SlotArrays arrays(slot);
  write_to(slot, arrays);
}

void SlotRows::write_to(optim::Slot& slot, SlotArrays& arrays) const {
  const Node& indices = value_of(rows, "step");
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Node& whole = node_of(array_of(slot, i));
    auto* const table = static_cast<std::byte*>(arrays.after(i));
    if (table != whole.data) kernels::gather_all(source_of(whole, whole.shape), table);
    const std::int64_t bytes = extent_product(whole, 1, whole.rank()) * width_of(whole.dtype);
    const Node& part = value_of(values[i], "step");
    for (std::int64_t k = 0; bytes > 0 && k < part.extent(0); ++k)
      std::memcpy(table + indices.elements<std::int64_t>()[k] * bytes, part.elements<std::byte>() + k * bytes,
                  static_cast<std::size_t>(bytes));
  }
  arrays.commit();
}

}  // namespace pullback::detail
