// The one table of op cases. It serves the tests of values, derivatives, equations and compilation.
#pragma once

#include <ostream>

#include "support/array.hpp"
#include "support/expectations.hpp"

namespace pullback::test {

// Short names for the arguments of formulas.
using N = std::int64_t;
using P = const Position&;

/// An extent that is also tried at 0, unless the case says otherwise.
inline constexpr std::int64_t any = 11;

struct OpCase {
  std::string name;
  std::vector<Shape> shapes;
  std::function<Tensor(const Tensors&)> apply;
  std::function<Array(const Arrays&)> formula;  ///< The same value, by plain loops.
  std::array<double, 2> range{-2, 2};           ///< Of the random inputs.
  bool takes_empty = true;

  /// Seeded, and exact in f32.
  Arrays inputs(bool empty = false) const;
};

inline void PrintTo(const OpCase& row, std::ostream* stream) { *stream << row.name; }

using OpTable = std::vector<OpCase>;

void add_pointwise_cases(OpTable& table);
void add_reduction_cases(OpTable& table);
void add_shape_cases(OpTable& table);
void add_product_cases(OpTable& table);
void add_window_cases(OpTable& table);
void add_matrix_cases(OpTable& table);
void add_sparse_cases(OpTable& table);
void add_arranging_cases(OpTable& table);
void add_signal_cases(OpTable& table);
void add_control_cases(OpTable& table);

/// A row whose result has this shape, in which `any` is the first input's first extent.
OpCase by_elements(std::string name, std::vector<Shape> shapes, std::function<Tensor(const Tensors&)> apply,
                   const Shape& result, const std::function<double(const Arrays&, P)>& element);

const OpTable& op_table();

Tensors constants_of(const Arrays& arrays, DType dtype = f64);

/// Tracked tensors. If `strided`, they have gaps between their elements and their axes lie in reverse.
Tensors variables_of(const Arrays& arrays, DType dtype, bool strided = false);

/// Σ w·y + y²/2 with seeded weights: a loss whose gradient at y is itself tracked, and differs from element to element.
Tensor probe(const Tensor& y);
double probe(const Array& y);

/// A test of this fixture runs once for each row.
class EveryOp : public testing::TestWithParam<OpCase> {};

}  // namespace pullback::test
