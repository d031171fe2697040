#include "stablehlo/sorting.hpp"

#include <bit>

namespace pullback::hlo {
namespace {

Value comes_before(Value a, Value b) { return (a < b) | (is_nan(b) & !is_nan(a)); }

}  // namespace

Value sorting_order(Value x, bool descending) {
  Function& function = *x.function;
  const Value places = iota(function, {Scalar::i64, x.dims()}, x.rank() - 1);
  const Type element{x.scalar(), {}};
  const Type place{Scalar::i64, {}};
  const std::string order = function.region({element, element, place, place}, [&](const Values& pair) {
    return Values{descending ? comes_before(pair[1], pair[0]) : comes_before(pair[0], pair[1])};
  });
  return function.add("sort", {x, places}, {x.type(), places.type()},
                      integer_attribute("dimension", x.rank() - 1) + ", is_stable = true", order)[1];
}

// The count is found one bit at a time, from the highest.
Value search_sorted(Value sorted, Value values, bool passes_equals) {
  const std::int64_t length = sorted.extent(-1);
  if (length == 0) return zeros(*values.function, {Scalar::i64, values.dims()});
  const std::int64_t rows = size_of(sorted.dims()) / length;
  const Value table = reshape(sorted, {rows, length});
  const Value wanted = reshape(values, {rows, size_of(values.dims()) / rows});
  const int bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(length)));
  const auto try_bit = [&](Value turn, const Values& count) {
    const Value more = count[0] + (filled_like(turn, 1) << (bits - 1 - turn));
    const Value last = take_elements(table, map("minimum", more, static_cast<double>(length)) - 1, 1);
    const Value is_passed = passes_equals ? !comes_before(wanted, last) : comes_before(last, wanted);
    return Values{select(is_passed & (more <= static_cast<double>(length)), more, count[0])};
  };
  return reshape(repeat(bits, {zeros(*values.function, {Scalar::i64, wanted.dims()})}, try_bit).front(), values.dims());
}

}  // namespace pullback::hlo
