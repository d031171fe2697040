// Ops that move, pick or combine the elements of arrays, and loops. Axes count from 0.
#pragma once

#include "stablehlo/arithmetic.hpp"

namespace pullback::hlo {

Value reshape(Value x, const Dims& dims);
/// By NumPy's rule.
Value broadcast(Value x, const Dims& dims);
/// Axis i of `x` becomes `axes[i]` of the result.
Value spread(Value x, const Dims& dims, const Dims& axes);
/// Axis i of the result is `order[i]` of `x`.
Value permute(Value x, const Dims& order);
/// Exchanges the last two axes.
Value transpose(Value x);
Value reverse(Value x, const Dims& axes);
Value slice(Value x, std::int64_t axis, std::int64_t begin, std::int64_t count, std::int64_t step = 1);
Value concat(const Values& parts, std::int64_t axis);
/// Puts the elements of `x` along `axis` at `begin`, `step` apart, in `extent` places. `filling` has the other places,
/// and elements that fall outside are dropped.
Value place(Value x, Value filling, std::int64_t axis, std::int64_t begin, std::int64_t step, std::int64_t extent);
/// Each element's own index along `axis`.
Value iota(Function& function, const Type& type, std::int64_t axis);
/// A vector of i64.
Value integers(Function& function, const Dims& numbers);

/// Row `index` of `x`, where the index is a scalar.
Value row_at(Value x, Value index);
/// `x` with another row there.
Value with_row_at(Value x, Value index, Value row);

/// Gives the results of two lists of scalars, which lie end to end.
using Combine = std::function<Values(const Values&)>;
/// A pointwise op with this name.
Combine by_op(std::string_view name);
/// The region of an op that combines elements like those of `arrays`.
std::string combining(const Values& arrays, const Combine& combine);

/// The axes are dropped. `starts` are scalars that change nothing when they are combined.
Values reduce(const Values& arrays, const Values& starts, const Dims& axes, const Combine& combine);
/// It starts from −0, so that selected zeros add up to one.
Value sum(Value x, const Dims& axes);
/// The start of a search for the largest element, or for the smallest.
Value least_of(Value like);
Value most_of(Value like);
Value largest(Value x, const Dims& axes);
Value smallest(Value x, const Dims& axes);
/// Over all axes.
Value all(Value flags);
Value any(Value flags);
/// The result of a reduction of `x` along `axes`, in the shape of `x`.
Value restored(Value reduced, Value x, const Dims& axes);

/// Combines pairs of a value and its position: a NaN wins, then the larger or the smaller, then the first.
Combine first_extreme(bool wants_largest);

/// Windows over an array. Each list has a number for every axis.
struct Windows {
  explicit Windows(std::int64_t rank);
  Dims sizes, strides, dilations, before, after;
};
/// "padding = dense<…>"
std::string padding_attribute(const Dims& before, const Dims& after);
/// The padding holds `starts`.
Values reduce_windows(const Values& arrays, const Values& starts, const Windows& windows, const Combine& combine);
/// Running results of the op `name` along an axis.
Value cumulative(std::string_view name, Value x, Value start, std::int64_t axis, bool backwards = false);

/// As in NumPy, for indices that are not negative. The device clamps any that is out of range.
Value take(Value x, Value indices, std::int64_t axis);
/// Each element of `indices` picks along `axis` in its own line.
Value take_elements(Value x, Value indices, std::int64_t axis);
/// The adjoints of those two, onto `base`, where values that meet are combined by the op `name`.
Value scatter(std::string_view name, Value base, Value indices, Value values, std::int64_t axis);
Value scatter_elements(std::string_view name, Value base, Value indices, Value values, std::int64_t axis);
/// Indices that may count from the end, as ones that do not.
Value from_start(Value indices, std::int64_t extent);

/// Applies `body` to `state` so many times. It is also given the number of the turn, as an i64.
Values repeat(std::int64_t count, const Values& state, const std::function<Values(Value, const Values&)>& body);
/// Applies `body` to `state` for as long as `goes_on` gives a scalar flag that is set.
Values repeat_while(const Values& state, const std::function<Value(const Values&)>& goes_on,
                    const std::function<Values(const Values&)>& body);
/// The results of one of two functions, which give the same types. The other does not run.
Values branch(Value flag, const std::function<Values()>& if_true, const std::function<Values()>& if_false);

}  // namespace pullback::hlo
