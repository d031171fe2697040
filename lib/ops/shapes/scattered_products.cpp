#include "ops/shapes/scattered_products.hpp"

#include "base/memory_pool.hpp"
#include "core/layout.hpp"
#include "ops/reductions/scaled.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/support/batching.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {

namespace {

struct FactorPlaces {
  std::int64_t axis, extent;
};

/// Calls `visit(element, place)` for each element, in order or in reverse. Both are offsets in row-major arrays.
template <class Visit>
void for_each_factor(const Node& indices, FactorPlaces places, bool is_reversed, Visit visit) {
  const auto [outer, length, inner] = around(indices, static_cast<std::size_t>(places.axis));
  const RowMajor targets(indices);
  for (std::int64_t block = 0; block < outer; ++block) {
    for (std::int64_t step = 0; step < length; ++step) {
      const std::int64_t first = (block * length + (is_reversed ? length - 1 - step : step)) * inner;
      for (std::int64_t i = 0; i < inner; ++i)
        visit(first + i, (block * places.extent + targets.elements<std::int64_t>()[first + i]) * inner + i);
    }
  }
}

/// The factors before each value, times those after it.
template <class T>
void multiply_others(const Node& result, Inputs inputs) {
  const auto places = result.attributes.as<FactorPlaces>();
  const std::int64_t place_count = result.size / result.shape[places.axis] * places.extent;
  const RowMajor given(*inputs[0]);
  const T* const values = given.elements<T>();
  const kernels::Scratch<Scaled> running(place_count);
  const kernels::Scratch<Scaled> before(result.size);
  std::fill_n(running.data(), place_count, Scaled());
  for_each_factor(*inputs[1], places, false, [&](std::int64_t i, std::int64_t place) {
    before[i] = running[place];
    running[place] = running[place] * Scaled(values[i]);
  });
  std::fill_n(running.data(), place_count, Scaled());
  for_each_factor(*inputs[1], places, true, [&](std::int64_t i, std::int64_t place) {
    result.elements<T>()[i] = static_cast<T>((before[i] * running[place]).value());
    running[place] = running[place] * Scaled(values[i]);
  });
}

// Each ordinary factor is split into a constant power of 2 and a part near 1, which can safely be divided out of the
// whole product. The other factors are counted. The zeros also stay in the formula, so that they have their own slopes.
// Past two of them, a power stands in that has no finite curvature, where a wrong one would be 0.
Tensor others_by_division(const Node& node, std::span<const Tensor> x) {
  const auto places = node.attributes.as<FactorPlaces>();
  const Tensor values = x[0].to(f64);
  const Tensor& indices = x[1];
  Shape shape = node.shape;
  shape.set(places.axis, places.extent);
  const auto own = [&](const Tensor& of_places) {
    return gather_unchecked(of_places, indices, static_cast<std::size_t>(places.axis));
  };
  const auto sum_of_others = [&](const Tensor& terms) {
    return own(scatter_add(zeros(shape, f64), places.axis, indices, terms)) - terms;
  };
  const auto count_of_others = [&](const Tensor& flags) { return sum_of_others(flags.to(f64)); };

  const Tensor is_zero = values == 0;
  const Tensor ordinary = where(is_zero | isnan(values), 1, where(isinf(values), sign(values), values));
  const Tensor powers = clip(round(log2(abs(ordinary.detach()))), -1000, 1000);
  const Tensor parts = ordinary * pow(2, -powers);
  const Tensor whole = scatter_reduce(ones(shape, f64), places.axis, indices, parts, Combine::prod);

  const Tensor zero_count = count_of_others(is_zero);
  const Tensor nulls = sum_of_others(where(is_zero, values, 0));
  const Tensor of_zeros = where(zero_count == 0, 1, where(zero_count == 1, nulls, pow(nulls, 1.5)));
  const Tensor of_infinities = where(count_of_others(isinf(values)) > 0, HUGE_VAL, 1.0);
  const Tensor of_faults = where(count_of_others(isnan(values)) > 0, std::nan(""), of_infinities);

  // The power comes back in halves, since the whole of it may be out of range where the result is not.
  const Tensor power = clip(sum_of_others(powers), -2000, 2000);
  const Tensor half = floor(power / 2);
  return (own(whole) / parts * of_zeros * of_faults * pow(2, half) * pow(2, power - half)).to(node.dtype);
}

constexpr Op scattered_others_op{
    .name = "scattered_prod_of_others",
    .batch = batch_next_axis<FactorPlaces>,
    .expansion = others_by_division,
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_float_type(result.dtype, [&]<class T>(T) { multiply_others<T>(result, inputs); });
        },
    .derivative = through_expansion,
    .reads = {reads_inputs},
};

}  // namespace

void multiply_at_places(const Node& result, const Node& values, const Node& indices, std::size_t axis) {
  const RowMajor factors(values);
  const kernels::Scratch<Scaled> products(result.size);
  std::fill_n(products.data(), result.size, Scaled());
  const FactorPlaces places{static_cast<std::int64_t>(axis), result.extent(axis)};
  with_float_type(result.dtype, [&]<class T>(T) {
    for_each_factor(indices, places, false, [&](std::int64_t i, std::int64_t place) {
      products[place] = products[place] * Scaled(factors.elements<T>()[i]);
    });
    for (std::int64_t i = 0; i < result.size; ++i) result.elements<T>()[i] = static_cast<T>(products[i].value());
  });
}

Tensor product_of_others_at(const Tensor& values, const Tensor& indices, std::size_t axis, std::int64_t extent) {
  return apply<scattered_others_op>(Attributes::of(FactorPlaces{static_cast<std::int64_t>(axis), extent}), values,
                                    indices);
}

}  // namespace pullback::detail
