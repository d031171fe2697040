#include "optim/slot_rows.hpp"

#include <cstring>

#include "core/layout.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/shapes/views.hpp"
#include "optim/slot_arrays.hpp"

namespace pullback::detail {

SlotRows::SlotRows(const SlotState& slot, const Tensor& indices) : rows(contiguous(indices)) {
  const NoGrad no_grad;
  for (const std::shared_ptr<Cell>& cell : slot.cells) values.push_back(take_unchecked(cell->value, rows, 0));
}

void SlotRows::write_to(const SlotState& slot) const {
  SlotArrays arrays(SlotTensors::in_cells(slot));
  write_to(arrays);
}

void SlotRows::write_to(SlotArrays& arrays) const {
  const Node& indices = value_of(rows, "step");
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Node& whole = arrays.before(i);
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
