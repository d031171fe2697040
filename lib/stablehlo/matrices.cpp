#include "stablehlo/matrices.hpp"

namespace pullback::hlo {

Value places_below_diagonal(Value a) {
  const Type type{Scalar::i64, a.dims()};
  return iota(*a.function, type, a.rank() - 2) - iota(*a.function, type, a.rank() - 1);
}

Value diagonal(Value a) { return sum(select(equal(places_below_diagonal(a), 0), a, 0), {a.rank() - 1}); }

Value identity_like(Value like) { return convert(equal(places_below_diagonal(like), 0), like.scalar()); }

Value as_row(Value vector) {
  Dims dims = vector.dims();
  dims.insert(dims.end() - 1, 1);
  return reshape(vector, dims);
}

Value as_column(Value vector) {
  Dims dims = vector.dims();
  dims.push_back(1);
  return reshape(vector, dims);
}

Value as_one_by_one(Value number) { return as_column(as_column(number)); }

Value substituted(Value a, Value b, Triangle triangle) {
  if (size_of(b.dims()) == 0) return b;
  const auto text_of = [](bool flag) { return std::string(flag ? "true" : "false"); };
  return apply("triangular_solve", {a, b}, b.type(),
               "left_side = true, lower = " + text_of(!triangle.is_upper) + ", unit_diagonal = " +
                   text_of(triangle.has_unit_diagonal) + ", transpose_a = #stablehlo<transpose NO_TRANSPOSE>");
}

Value with_selection_of(Value right_side, Value x) {
  if (right_side.extent(-2) == 0) return plain_zeros(x);
  return select(as_row(smallest(is_minus_zero(right_side), {x.rank() - 2})), -0.0, plain_zeros(x));
}

}  // namespace pullback::hlo
