// A nested call is traced. A gradient then takes the two passes of second_order.cpp where it can. Otherwise it is
// differentiated within its trace, and all of that is done again in the outer call's scalars.
#include "real/nested.hpp"

#include "base/float_traps.hpp"
#include "real/second_order.hpp"

namespace pullback::real::inner {
namespace {

template <class T>
detail::PoolVector<double> point_of(std::span<const T> x) {
  detail::PoolVector<double> numbers(x.size());
  std::ranges::transform(x, numbers.begin(), &T::number);
  return numbers;
}

template <class T>
std::vector<T> done_again(ScalarTrace& trace, std::span<const Traced> results, std::span<const T> x) {
  using Kind = ScalarTrace::Entry::Origin;
  const kernels::NoFloatTraps masked;
  return trace.evaluate<T>(results, [&](const ScalarTrace::Entry& step, const T* operands) -> T {
    if (step.kind == Kind::constant) return step.value;
    if (step.kind == Kind::input) return x[step.places[0]];
    if (step.kind == Kind::outer) return trace.outer_value_as<T>(step);
    if constexpr (std::same_as<T, Real>) {
      return step.primitive->on_tape(operands);
    } else {
      return step.primitive->on_duals(operands);
    }
  });
}

/// Appends the gradient of each value by `count` steps in a row.
void append_rows(ScalarTrace& trace, std::vector<Traced>& values, Place first, std::size_t count) {
  for (std::size_t i = 0, rows = values.size(); i < rows; ++i)
    trace.differentiate(Traced(values[i]), first, count, values);
}

template <class T>
std::vector<T> in_outer_scalars(const VectorFunction<Traced>& function, std::span<const T> x) {
  ScalarTrace trace(point_of(x), true);
  std::vector<Traced> all = function(trace.inputs());
  if (all.size() == 1) {
    if (std::optional<std::vector<T>> found = value_and_gradient(trace, all[0], x)) return std::move(*found);
  }
  append_rows(trace, all, 0, x.size());
  return done_again(trace, all, x);
}

}  // namespace

std::vector<Real> through_trace(const VectorFunction<Traced>& function, std::span<const Real> x) {
  ScalarTrace trace(point_of(x), true);
  return done_again(trace, function(trace.inputs()), x);
}

// The function gets steps of its own for its inputs, which keeps them apart from any that it has captured.
std::vector<Traced> values_and_rows(const VectorFunction<Traced>& function, std::span<const Traced> x) {
  ScalarTrace& into = ScalarTrace::current();
  detail::PoolVector<Place> sources(x.size());
  std::ranges::transform(x, sources.begin(), [&](const Traced& value) { return into.place_of(value); });
  const auto first = static_cast<Place>(into.steps.size());
  detail::PoolVector<Traced> own(x.size());
  for (std::size_t i = 0; i < x.size(); ++i)
    own[i] = into.add(x[i].number, ScalarTrace::Entry::Origin::op, {sources[i]}, &primitive<Same>);
  std::vector<Traced> all = function(own);
  append_rows(into, all, first, x.size());
  return all;
}

std::vector<Real> values_and_rows(const VectorFunction<Traced>& function, std::span<const Real> x) {
  return in_outer_scalars(function, x);
}

std::vector<Dual> values_and_rows(const VectorFunction<Traced>& function, std::span<const Dual> x) {
  return in_outer_scalars(function, x);
}

}  // namespace pullback::real::inner
