// Gaussian elimination with scaled partial pivoting, in f64, for a whole batch at once. Shapes must stay the same
// throughout a loop, so each turn works on the whole matrix, and masks pick out its row, its column and what lies past
// them.
#include "stablehlo/square_systems.hpp"

#include <bit>

#include "stablehlo/products.hpp"

namespace pullback::hlo {
namespace {

Value indices_along(Value x, std::int64_t axis) { return iota(*x.function, {Scalar::i64, x.dims()}, x.rank() + axis); }

Value column_at(Value a, Value j) { return sum(select(equal(indices_along(a, -1), j), a, 0), {a.rank() - 1}); }
Value row_of_each(Value a, Value i) { return sum(select(equal(indices_along(a, -2), i), a, 0), {a.rank() - 2}); }

Value rows_in_order(Value a, Value order) {
  return take_elements(a, broadcast(as_column(order), a.dims()), a.rank() - 2);
}

/// Eliminates below the diagonal in column j. Two more columns have each row's first size and first place.
Value eliminated(Value a, Value j) {
  const std::int64_t n = a.extent(-2);
  const Value column = column_at(a, j);
  const Value rows = indices_along(column, -1);
  const Value sizes = reshape(slice(a, a.rank() - 1, n, 1), column.dims());
  const Value shares = select(rows >= j, abs(column) / sizes, -1);
  const Value pivot_row =
      as_column(reduce({shares, rows}, {least_of(shares), most_of(rows)}, {rows.rank() - 1}, first_extreme(true))[1]);
  a = rows_in_order(a, select(equal(rows, j), pivot_row, select(equal(rows, pivot_row), j, rows)));

  const Value top = as_row(row_of_each(a, j));
  const Value multipliers = as_column(column_at(a, j)) / as_column(column_at(top, j));
  const Value columns = indices_along(a, -1);
  const Value is_below = indices_along(a, -2) > j;
  const Value reduced = select(is_below & (columns > j) & (columns < static_cast<double>(n)), a - multipliers * top, a);
  return select(is_below & equal(columns, j), multipliers, reduced);
}

Value triangles_in(Value factors) { return widest(slice(factors, factors.rank() - 2, 0, factors.extent(-1))); }

Value order_in(Value factors) {
  Dims dims = factors.dims();
  dims.erase(dims.end() - 2);
  return convert(reshape(slice(factors, factors.rank() - 2, factors.extent(-1), 1), dims), Scalar::i64);
}

/// The solution as the factors give it, in f64.
Value by_factors(Value b, Value factors, bool are_transposed) {
  const Value triangles = triangles_in(factors);
  const Value order = order_in(factors);
  if (!are_transposed)
    return substituted(triangles, substituted(triangles, rows_in_order(b, order), {false, true}), {true});
  const Value turned = transpose(triangles);
  const Value ordered = substituted(turned, substituted(turned, b, {false}), {true, true});
  const Value places = indices_along(triangles, -1);
  const Value inverse_order = sum(select(equal(as_row(order), transpose(places)), places, 0), {places.rank() - 1});
  return rows_in_order(ordered, inverse_order);
}

Value product_of(Value a, Value b) { return matmul(a, b, Precision::full); }

}  // namespace

Value lu_factors(Value a, const Require& require) {
  const std::int64_t n = a.extent(-1);
  const std::int64_t across = a.rank() - 1;
  const Value wide = widest(a);
  const Value sizes = as_column(largest(abs(wide), {across}));
  const Value places = convert(indices_along(sizes, -2), Scalar::f64);
  const auto step = [](Value j, const Values& now) { return Values{eliminated(now[0], j)}; };
  const Value done = repeat(n, {concat({wide, sizes, places}, across)}, step)[0];

  const Value triangles = slice(done, across, 0, n);
  const Value factors = convert(concat({triangles, transpose(slice(done, across, n + 1, 1))}, across - 1), a.scalar());
  const bool is_single = a.scalar() == Scalar::f32;
  const Value pivots = abs(as_column(diagonal(triangles)));
  require(pivots > slice(done, across, n, 1) * (is_single ? 0x1p-16 : 0x1p-40));
  require((pivots > (is_single ? 0x1p-100 : 0x1p-900)) & (pivots < (is_single ? 0x1p100 : 0x1p900)));
  require(is_finite(factors));
  return factors;
}

// One round of refinement wins back what rounding the factors lost, and its size shows whether they were fit for use.
Value solved(Value a, Value b, Value factors, bool are_transposed, const Require& require) {
  const Value right_side = widest(b);
  const Value rough = by_factors(right_side, factors, are_transposed);
  const Value correction = by_factors(right_side - product_of(widest(a), rough), factors, are_transposed);
  const Dims down{b.rank() - 2};
  require(largest(abs(correction), down) <= largest(abs(rough), down) * 0x1p-10);
  require(is_finite(rough));
  return with_selection_of(b, convert(rough + correction, b.scalar()));
}

Value determinant_sign(Value factors) {
  const Value triangles = triangles_in(factors);
  const Value order = order_in(factors);
  const Value is_inversion = (as_column(order) > as_row(order)) & (places_below_diagonal(triangles) < 0);
  const Value is_negative_pivot = equal(places_below_diagonal(triangles), 0) & (triangles < 0);
  const Value flips =
      sum(convert(is_inversion | is_negative_pivot, Scalar::i64), {factors.rank() - 2, factors.rank() - 1});
  return convert(1 - 2 * (flips & 1), Scalar::f64);
}

Value log_determinant(Value factors) {
  return plain_zeros(sum(log(abs(diagonal(triangles_in(factors)))), {factors.rank() - 2}));
}

// No part of the product can leave the range while the sizes of the logarithms add up to less than its ends.
Value determinant(Value factors, const Require& require) {
  const Value pivots = abs(diagonal(triangles_in(factors)));
  const Dims along{pivots.rank() - 1};
  const Value size = reduce({pivots}, {number(*factors.function, Scalar::f64, 1)}, along, by_op("multiply"))[0];
  const Value is_safe = sum(abs(log(pivots)), along) < 700;
  const Value result = determinant_sign(factors) * select(is_safe, size, exp(log_determinant(factors)));
  const double least = factors.scalar() == Scalar::f32 ? 0x1p-120 : 0x1p-1000;
  require((abs(result) > least) & (abs(result) < 1 / least));
  return result;
}

// With Mᵢ = A⁻¹Dᵢ, the derivative of the adjugate along a set S of directions is det A · G(S) A⁻¹. Differentiating
// A adj A = det A · I gives G(S) = d(S) I − Σ Mᵢ G(S less i), where d(S) = tr(Mᵢ G(S less i)) for any i in S.
Value cofactors(Value a, Value factors, const Values& directions, const Require& require) {
  const Value wide = widest(a);
  const Value identity = identity_like(wide);
  const Value inverse = solved(wide, identity, factors, false, require);
  Values quotients;
  for (const Value direction : directions) quotients.push_back(product_of(inverse, widest(direction)));

  Values by_set{identity};
  for (std::size_t set = 1; set < std::size_t{1} << directions.size(); ++set) {
    Value total;
    for (std::size_t left = set; left != 0; left &= left - 1) {
      const auto i = static_cast<std::size_t>(std::countr_zero(left));
      const Value term = product_of(quotients[i], by_set[set ^ std::size_t{1} << i]);
      if (!total.defined()) total = as_one_by_one(sum(diagonal(term), {term.rank() - 2})) * identity;
      total = total - term;
    }
    by_set.push_back(total);
  }
  const Value adjugate = directions.empty() ? inverse : product_of(by_set.back(), inverse);
  Value result = plain_zeros(convert(as_one_by_one(determinant(factors, require)) * transpose(adjugate), a.scalar()));
  require(is_finite(result));
  for (const Value direction : directions)
    result = select(as_one_by_one(smallest(is_minus_zero(direction), {a.rank() - 2, a.rank() - 1})), -0.0, result);
  return result;
}

}  // namespace pullback::hlo
