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

/// Some columns of one block of the factors, whose products no other factor joins.
struct FactorBand {
  std::int64_t factors() const { return shape.length * columns.size(); }
  std::int64_t places() const { return extent * columns.size(); }

  /// Calls `visit(offset of the factor, its number in the band, its place in the band)`, in order or in reverse.
  template <class Visit>
  void for_each_factor(bool is_reversed, Visit visit) const {
    const std::int64_t width = columns.size();
    for (std::int64_t step = 0; step < shape.length; ++step) {
      const std::int64_t row = is_reversed ? shape.length - 1 - step : step;
      const std::int64_t first = (block * shape.length + row) * shape.inner + columns.begin;
      for (std::int64_t i = 0; i < width; ++i) visit(first + i, row * width + i, targets[first + i] * width + i);
    }
  }

  /// Calls `visit(offset of the product, its place in the band)`.
  template <class Visit>
  void for_each_place(Visit visit) const {
    for (std::int64_t row = 0; row < extent; ++row) {
      const std::int64_t first = (block * extent + row) * shape.inner + columns.begin;
      for (std::int64_t i = 0; i < columns.size(); ++i) visit(first + i, row * columns.size() + i);
    }
  }

  const std::int64_t* targets;
  kernels::Folding shape;
  std::int64_t extent, block;
  kernels::Interval columns;
};

template <class Work>
void for_each_factor_band(const Node& indices, FactorPlaces places, const Work& work) {
  const kernels::Folding shape = around(indices, static_cast<std::size_t>(places.axis));
  const RowMajor targets(indices);
  const std::int64_t bands = kernels::divide_up(shape.inner, 64);
  kernels::parallel_for(
      shape.outer * bands, 3 * static_cast<double>(indices.size), [&](std::int64_t task, std::int64_t end) {
        for (; task < end; ++task) {
          const kernels::Interval columns =
              bands == 1 ? kernels::Interval{0, shape.inner} : kernels::share_of(shape.inner, task % bands, bands);
          work(FactorBand{targets.elements<std::int64_t>(), shape, places.extent, bands == 1 ? task : task / bands,
                          columns});
        }
      });
}

/// The factors before each value, times those after it.
template <class T>
void multiply_others(const Node& result, Inputs inputs) {
  const RowMajor given(*inputs[0]);
  const T* const values = given.elements<T>();
  for_each_factor_band(*inputs[1], result.attributes.as<FactorPlaces>(), [&](const FactorBand& band) {
    const kernels::Scratch<Scaled> running(band.places()), before(band.factors());
    std::fill_n(running.data(), band.places(), Scaled());
    band.for_each_factor(false, [&](std::int64_t i, std::int64_t number, std::int64_t place) {
      before[number] = running[place];
      running[place] = running[place] * Scaled(values[i]);
    });
    std::fill_n(running.data(), band.places(), Scaled());
    band.for_each_factor(true, [&](std::int64_t i, std::int64_t number, std::int64_t place) {
      result.elements<T>()[i] = static_cast<T>((before[number] * running[place]).value());
      running[place] = running[place] * Scaled(values[i]);
    });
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

void multiply_at_places(const Node& result, Inputs inputs, std::size_t axis) {
  const RowMajor factors(*inputs[0]);
  if (inputs.size() == 3) kernels::gather_all(source_of(*inputs[2], result.shape), result.data);
  with_float_type(result.dtype, [&]<class T>(T) {
    T* const results = result.elements<T>();
    for_each_factor_band(
        *inputs[1], {static_cast<std::int64_t>(axis), result.extent(axis)}, [&](const FactorBand& band) {
          const kernels::Scratch<Scaled> products(band.places());
          band.for_each_place([&](std::int64_t i, std::int64_t place) {
            products[place] = inputs.size() == 3 ? Scaled(results[i]) : Scaled();
          });
          band.for_each_factor(false, [&](std::int64_t i, std::int64_t /*number*/, std::int64_t place) {
            products[place] = products[place] * Scaled(factors.elements<T>()[i]);
          });
          band.for_each_place(
              [&](std::int64_t i, std::int64_t place) { results[i] = static_cast<T>(products[place].value()); });
        });
  });
}

Tensor product_of_others_at(const Tensor& values, const Tensor& indices, std::size_t axis, std::int64_t extent) {
  return apply<scattered_others_op>(Attributes::of(FactorPlaces{static_cast<std::int64_t>(axis), extent}), values,
                                    indices);
}

}  // namespace pullback::detail
