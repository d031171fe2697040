#include "stablehlo/arrays.hpp"

#include <algorithm>
#include <cmath>

namespace pullback::hlo {
namespace {

std::int64_t& at(Dims& dims, std::int64_t axis) { return dims[static_cast<std::size_t>(axis)]; }

Dims with_extent(Dims dims, std::int64_t axis, std::int64_t extent) {
  at(dims, axis) = extent;
  return dims;
}

Dims other_axes(Value x, const Dims& axes) {
  Dims others = counted(0, x.rank());
  std::erase_if(others, [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  return others;
}

Dims extents_along(Value x, const Dims& axes) {
  Dims extents;
  for (const std::int64_t axis : axes) extents.push_back(x.extent(axis));
  return extents;
}

Values followed_by(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Type> types_with(const Values& arrays, const Dims& dims) {
  std::vector<Type> types;
  for (const Value array : arrays) types.push_back({array.scalar(), dims});
  return types;
}

/// Where row `index` begins.
Values corner_of_row(Value x, Value index) {
  Values corner(x.dims().size(), from_bits(*x.function, index.scalar(), 0));
  corner[0] = index;
  return corner;
}

/// The axes of an array like that of `take` which do not come from its indices.
Dims window_axes(std::int64_t rank, Value indices, std::int64_t axis) {
  Dims axes = counted(0, axis);
  for (const std::int64_t later : counted(axis + indices.rank(), rank - 1 + indices.rank())) axes.push_back(later);
  return axes;
}

/// For `take_elements`: each element's place among all those of `x`.
Value flat_indices(Value x, Value indices, std::int64_t axis) {
  Value places = filled_like(indices, 0);
  for (std::int64_t each = 0; each < x.rank(); ++each) {
    const Value index = each == axis ? indices : iota(*x.function, indices.type(), each);
    places = places * static_cast<double>(x.extent(each)) + index;
  }
  return places;
}

/// A GPU works out addresses faster in 32 bits, and sorts such indices faster.
Value narrowed(Value indices, Value x) {
  return size_of(x.dims()) <= INT32_MAX ? convert(indices, Scalar::i32) : indices;
}

Value flattened(Value x) { return reshape(x, {size_of(x.dims())}); }

Value fold(std::string_view name, Value x, Value start, const Dims& axes) {
  return axes.empty() ? x : reduce({x}, {start}, axes, by_op(name)).front();
}

}  // namespace

Value reshape(Value x, const Dims& dims) { return x.dims() == dims ? x : apply("reshape", {x}, {x.scalar(), dims}); }

Value broadcast(Value x, const Dims& dims) {
  return x.dims() == dims ? x : spread(x, dims, counted(std::ssize(dims) - x.rank(), std::ssize(dims)));
}

Value spread(Value x, const Dims& dims, const Dims& axes) {
  return apply("broadcast_in_dim", {x}, {x.scalar(), dims}, array_attribute("broadcast_dimensions", axes));
}

Value permute(Value x, const Dims& order) {
  if (std::ranges::is_sorted(order)) return x;
  return apply("transpose", {x}, {x.scalar(), extents_along(x, order)}, array_attribute("permutation", order));
}

Value transpose(Value x) {
  Dims order = counted(0, x.rank());
  std::iter_swap(order.end() - 1, order.end() - 2);
  return permute(x, order);
}

Value reverse(Value x, const Dims& axes) {
  return apply("reverse", {x}, x.type(), array_attribute("dimensions", axes));
}

Value slice(Value x, std::int64_t axis, std::int64_t begin, std::int64_t count, std::int64_t step) {
  if (count == x.extent(axis)) return x;
  const std::int64_t end = count == 0 ? begin : begin + (count - 1) * step + 1;
  return apply("slice", {x}, {x.scalar(), with_extent(x.dims(), axis, count)},
               array_attribute("start_indices", with_extent(Dims(x.dims().size(), 0), axis, begin)) + ", " +
                   array_attribute("limit_indices", with_extent(x.dims(), axis, end)) + ", " +
                   array_attribute("strides", with_extent(Dims(x.dims().size(), 1), axis, step)));
}

Value concat(const Values& parts, std::int64_t axis) {
  if (parts.size() == 1) return parts[0];
  std::int64_t extent = 0;
  for (const Value part : parts) extent += part.extent(axis);
  return apply("concatenate", parts, {parts[0].scalar(), with_extent(parts[0].dims(), axis, extent)},
               integer_attribute("dimension", axis));
}

Value place(Value x, Value filling, std::int64_t axis, std::int64_t begin, std::int64_t step, std::int64_t extent) {
  const std::int64_t span = x.extent(axis) == 0 ? 0 : (x.extent(axis) - 1) * step + 1;
  const Dims none(x.dims().size(), 0);
  return apply("pad", {x, filling}, {x.scalar(), with_extent(x.dims(), axis, extent)},
               array_attribute("edge_padding_low", with_extent(none, axis, begin)) + ", " +
                   array_attribute("edge_padding_high", with_extent(none, axis, extent - begin - span)) + ", " +
                   array_attribute("interior_padding", with_extent(none, axis, step - 1)));
}

Value iota(Function& function, const Type& type, std::int64_t axis) {
  return function.add("iota", {}, {type}, integer_attribute("iota_dimension", axis)).front();
}

Value integers(Function& function, const Dims& numbers) {
  return constant(function, {Scalar::i64, {std::ssize(numbers)}}, std::as_bytes(std::span(numbers)));
}

Value row_at(Value x, Value index) {
  const Dims one_row = with_extent(x.dims(), 0, 1);
  const Value row = apply("dynamic_slice", followed_by({x}, corner_of_row(x, index)), {x.scalar(), one_row},
                          array_attribute("slice_sizes", one_row));
  return reshape(row, {one_row.begin() + 1, one_row.end()});
}

Value with_row_at(Value x, Value index, Value row) {
  const Value one_row = reshape(row, with_extent(x.dims(), 0, 1));
  return apply("dynamic_update_slice", followed_by({x, one_row}, corner_of_row(x, index)), x.type());
}

Combine by_op(std::string_view name) {
  return [name](const Values& pair) { return Values{map(name, pair[0], pair[1])}; };
}

std::string combining(const Values& arrays, const Combine& combine) {
  return arrays[0].function->region(types_with(followed_by(arrays, arrays), {}), combine);
}

Values reduce(const Values& arrays, const Values& starts, const Dims& axes, const Combine& combine) {
  const Dims kept = extents_along(arrays[0], other_axes(arrays[0], axes));
  return arrays[0].function->add("reduce", followed_by(arrays, starts), types_with(arrays, kept),
                                 array_attribute("dimensions", axes), combining(arrays, combine));
}

Value sum(Value x, const Dims& axes) {
  const bool has_terms = size_of(x.dims()) > 0;
  return fold("add", x, number(*x.function, x.scalar(), has_terms ? -0.0 : 0.0), axes);
}

Value least_of(Value like) {
  if (is_real(like.scalar())) return number(*like.function, like.scalar(), -HUGE_VAL);
  return from_bits(*like.function, like.scalar(), like.scalar() == Scalar::i64 ? std::uint64_t{1} << 63 : 0);
}

Value most_of(Value like) {
  if (is_real(like.scalar())) return number(*like.function, like.scalar(), HUGE_VAL);
  return from_bits(*like.function, like.scalar(), like.scalar() == Scalar::i32 ? INT32_MAX : INT64_MAX);
}

Value largest(Value x, const Dims& axes) { return fold("maximum", x, least_of(x), axes); }
Value smallest(Value x, const Dims& axes) { return fold("minimum", x, most_of(x), axes); }

Value all(Value flags) { return fold("and", flags, most_of(flags), counted(0, flags.rank())); }
Value any(Value flags) { return fold("or", flags, least_of(flags), counted(0, flags.rank())); }

Value restored(Value reduced, Value x, const Dims& axes) { return spread(reduced, x.dims(), other_axes(x, axes)); }

Combine first_extreme(bool wants_largest) {
  return [wants_largest](const Values& pairs) {
    const Value a = pairs[0];
    const Value b = pairs[2];
    const Value is_better = (wants_largest ? a > b : a < b) | (is_nan(a) & !is_nan(b));
    const Value is_as_good = equal(a, b) | (is_nan(a) & is_nan(b));
    const Value wins = is_better | (is_as_good & (pairs[1] < pairs[3]));
    return Values{select(wins, a, b), select(wins, pairs[1], pairs[3])};
  };
}

Windows::Windows(std::int64_t rank)
    : sizes(static_cast<std::size_t>(rank), 1),
      strides(sizes),
      dilations(sizes),
      before(sizes.size(), 0),
      after(before) {}

std::string padding_attribute(const Dims& before, const Dims& after) {
  std::string pairs;
  for (std::size_t i = 0; i < before.size(); ++i) pairs += (i > 0 ? ", [" : "[") + listed({before[i], after[i]}) + "]";
  return "padding = dense<[" + pairs + "]> : " + Type{Scalar::i64, {std::ssize(before), 2}}.text();
}

Values reduce_windows(const Values& arrays, const Values& starts, const Windows& windows, const Combine& combine) {
  Dims dims = arrays[0].dims();
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const std::int64_t span = (windows.sizes[i] - 1) * windows.dilations[i] + 1;
    dims[i] = (dims[i] + windows.before[i] + windows.after[i] - span) / windows.strides[i] + 1;
  }
  const std::string attributes = array_attribute("window_dimensions", windows.sizes) + ", " +
                                 array_attribute("window_strides", windows.strides) + ", " +
                                 array_attribute("window_dilations", windows.dilations) + ", " +
                                 padding_attribute(windows.before, windows.after);
  return arrays[0].function->add("reduce_window", followed_by(arrays, starts), types_with(arrays, dims), attributes,
                                 combining(arrays, combine));
}

// XLA knows windows of this form, and makes a tree of them.
Value cumulative(std::string_view name, Value x, Value start, std::int64_t axis, bool backwards) {
  Windows windows(x.rank());
  at(windows.sizes, axis) = x.extent(axis);
  at(backwards ? windows.after : windows.before, axis) = x.extent(axis) - 1;
  return reduce_windows({x}, {start}, windows, by_op(name)).front();
}

Value take(Value x, Value indices, std::int64_t axis) {
  Dims dims = x.dims();
  dims.insert(dims.erase(dims.begin() + axis), indices.dims().begin(), indices.dims().end());
  if (x.extent(axis) == 0) return zeros(*x.function, {x.scalar(), dims});
  const std::string along = std::to_string(axis);
  return apply("gather", {x, narrowed(indices, x)}, {x.scalar(), dims},
               "dimension_numbers = #stablehlo.gather<offset_dims = [" + listed(window_axes(x.rank(), indices, axis)) +
                   "], collapsed_slice_dims = [" + along + "], start_index_map = [" + along +
                   "], index_vector_dim = " + std::to_string(indices.rank()) + ">, " +
                   array_attribute("slice_sizes", with_extent(x.dims(), axis, 1)));
}

Value take_elements(Value x, Value indices, std::int64_t axis) {
  return take(flattened(x), flat_indices(x, indices, axis), 0);
}

Value scatter(std::string_view name, Value base, Value indices, Value values, std::int64_t axis) {
  if (size_of(values.dims()) == 0) return base;
  const std::string along = std::to_string(axis);
  return apply("scatter", {base, narrowed(indices, base), values}, base.type(),
               "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [" +
                   listed(window_axes(base.rank(), indices, axis)) + "], inserted_window_dims = [" + along +
                   "], scatter_dims_to_operand_dims = [" + along +
                   "], index_vector_dim = " + std::to_string(indices.rank()) + ">",
               combining({base}, by_op(name)));
}

Value scatter_elements(std::string_view name, Value base, Value indices, Value values, std::int64_t axis) {
  return reshape(scatter(name, flattened(base), flat_indices(base, indices, axis), values, 0), base.dims());
}

Value from_start(Value indices, std::int64_t extent) {
  return select(indices < 0, indices + static_cast<double>(extent), indices);
}

Values repeat_while(const Values& state, const std::function<Value(const Values&)>& goes_on,
                    const std::function<Values(const Values&)>& body) {
  Function& function = *state[0].function;
  std::vector<Type> types;
  for (const Value value : state) types.push_back(value.type());
  const std::string test = function.region(types, [&](const Values& now) { return Values{goes_on(now)}; });
  const std::string turn = function.region(types, body);
  return function.add("while", state, types, "", test + ", " + turn);
}

Values repeat(std::int64_t count, const Values& state, const std::function<Values(Value, const Values&)>& body) {
  const Values first = followed_by({number(*state[0].function, Scalar::i64, 0)}, state);
  const auto goes_on = [&](const Values& now) { return now[0] < static_cast<double>(count); };
  const auto turn = [&](const Values& now) {
    return followed_by({now[0] + 1}, body(now[0], {now.begin() + 1, now.end()}));
  };
  const Values last = repeat_while(first, goes_on, turn);
  return {last.begin() + 1, last.end()};
}

Values branch(Value flag, const std::function<Values()>& if_true, const std::function<Values()>& if_false) {
  Function& function = *flag.function;
  std::vector<Type> types;
  const std::string first = function.region({}, [&](const Values& /*none*/) {
    Values results = if_true();
    for (const Value value : results) types.push_back(value.type());
    return results;
  });
  const std::string second = function.region({}, [&](const Values& /*none*/) { return if_false(); });
  return function.add("if", {flag}, types, "", first + ", " + second);
}

}  // namespace pullback::hlo
