// det: the gradient of a determinant that is expanded by minors, in n! terms. The size is the order n.
// The recursion meets each minor many times, and `real::jit` merges those ops as it does any that repeat.
#include <bit>

#include "tasks.hpp"

namespace bench {
namespace det {
namespace {

Inputs make_inputs(const Sizes& sizes, pb::Rng& rng) { return {{"A", pb::rand({sizes[0], sizes[0]}, rng)}}; }

/// The determinant of the rows from `row` on, and of the columns whose bits are set.
template <class T>
T expand_minor(const T* row, int order, unsigned columns) {
  if (std::has_single_bit(columns)) return row[std::countr_zero(columns)];
  T total = 0;
  bool adds = true;
  for (unsigned left = columns; left != 0; left &= left - 1) {
    const int column = std::countr_zero(left);
    const T minor = expand_minor(row + order, order, columns & ~(1U << column));
    if (adds) {
      total += row[column] * minor;
    } else {
      total -= row[column] * minor;
    }
    adds = !adds;
  }
  return total;
}

const auto determinant = [](auto matrix, int order) { return expand_minor(matrix.data(), order, (1U << order) - 1); };

Call by_real_jit(const Inputs& inputs) {
  const Tensor& matrix = inputs.at("A");
  return gradient_by_real_jit(determinant, numbers_of({matrix}), static_cast<int>(matrix.shape()[0]));
}

Call on_tape(const Inputs& inputs) {
  const Tensor& matrix = inputs.at("A");
  return gradient_on_tape(determinant, numbers_of({matrix}), static_cast<int>(matrix.shape()[0]));
}

}  // namespace
}  // namespace det

Task det_task() {
  return {"det", {{5}, {9}}, det::make_inputs, {{"real_jit", det::by_real_jit}, {"tape", det::on_tape}}};
}

}  // namespace bench
