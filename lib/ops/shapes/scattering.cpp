// Writing values to indexed places, where several may meet.
#include <limits>

#include "core/finite.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/shapes/scattered_products.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/unit_axes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

enum class Meeting : std::uint32_t { last, max, min, prod };

struct Scattering {
  std::uint32_t axis;
  Meeting meeting;
};

/// For each place along `axis`, what the values with that index make together. With none, `last` gives −1. Each place
/// may have one more value, in `start`, which comes first.
Tensor met(const Tensor& values, const Tensor& indices, std::int64_t extent, Scattering scattering,
           const Tensor& start = {});

/// Each element's own index along `axis`.
Tensor places_along(const Shape& shape, std::size_t axis) {
  return stretched(reshaped(arange(shape[axis]), column_of(shape[axis], shape.size() - axis)), shape);
}

Tensor last_writers(const Tensor& indices, std::int64_t extent, std::uint32_t axis) {
  return met(places_along(indices.shape(), axis), indices, extent, {axis, Meeting::last});
}

template <class T, class Meet>
void meet_all(const Node& result, Inputs inputs, T neutral, Meet meet) {
  const std::size_t axis = result.attributes.as<Scattering>().axis;
  const kernels::Folding from = around(*inputs[0], axis);
  const RowMajor values(*inputs[0]), indices(*inputs[1]);
  if (inputs.size() == 3) {
    kernels::gather_all(source_of(*inputs[2], result.shape), result.data);
  } else {
    std::fill_n(result.elements<T>(), result.size, neutral);
  }
  // A band of columns has places of its own, which stay in cache.
  const std::int64_t band = std::clamp<std::int64_t>((1 << 14) / result.extent(axis) / 64 * 64, 64, 256);
  const std::int64_t bands = kernels::divide_up(from.inner, band);
  const auto meet_bands = [&, from](std::int64_t task, std::int64_t end) {
    for (; task < end; ++task) {
      const std::int64_t left = task % bands * band, width = std::min(band, from.inner - left);
      T* const places = result.elements<T>() + task / bands * result.extent(axis) * from.inner + left;
      const std::int64_t first = task / bands * from.length * from.inner + left;
      const T* const own = values.elements<T>() + first;
      const std::int64_t* const targets = indices.elements<std::int64_t>() + first;
      for (std::int64_t i = 0; from.inner == 1 && i < from.length; ++i)
        places[targets[i]] = meet(places[targets[i]], own[i]);
      for (std::int64_t row = 0; from.inner > 1 && row < from.length * from.inner; row += from.inner) {
        for (std::int64_t i = 0; i < width; ++i) {
          T& place = places[targets[row + i] * from.inner + i];
          place = meet(place, own[row + i]);
        }
      }
    }
  };
  kernels::parallel_for(from.outer * bands, static_cast<double>(inputs[0]->size), meet_bands);
}

template <class T>
void meet_by_product(const Node& result, Inputs inputs) {
  if constexpr (std::is_integral_v<T>) {
    meet_all(result, inputs, T{1}, [](T a, T b) { return static_cast<T>(static_cast<std::uint64_t>(a) * b); });
  } else {
    // A partial product that underflows leaves a NaN. Then, as after an overflow, all is done again with more range.
    meet_all(result, inputs, T{1}, [](T a, T b) {
      const bool underflows = std::abs(a * b) < std::numeric_limits<T>::min() && a != 0 && b != 0;
      return underflows ? std::numeric_limits<T>::quiet_NaN() : a * b;
    });
    if (!all_finite(result)) multiply_at_places(result, inputs, result.attributes.as<Scattering>().axis);
  }
}

template <class T>
void meet_as(const Node& result, Inputs inputs) {
  using Limits = std::numeric_limits<T>;
  const T most = Limits::is_integer ? Limits::max() : Limits::infinity();
  switch (result.attributes.as<Scattering>().meeting) {
    case Meeting::last:
      return meet_all(result, inputs, T{-1}, [](T, T b) { return b; });
    case Meeting::max:
      return meet_all(result, inputs, -most - Limits::is_integer,
                      [](T a, T b) { return __builtin_expect(b != b, 0) ? b : std::max(a, b); });
    case Meeting::min:
      return meet_all(result, inputs, most, [](T a, T b) { return __builtin_expect(b != b, 0) ? b : std::min(a, b); });
    case Meeting::prod:
      return meet_by_product<T>(result, inputs);
  }
}

/// A start is one more factor at each place.
Tensor gradient_of_factors(const RuleInputs& r, std::uint32_t axis) {
  const std::int64_t extent = r.node.extent(axis), count = r.shape(0)[axis];
  const bool has_start = r.node.input_count == 3;
  const Tensor& others = r.once([&] {
    if (!has_start) return product_of_others_at(r.x(0), r.x(1), axis, extent);
    return product_of_others_at(concat({r.x(2), r.x(0)}, axis),
                                concat({places_along(r.node.shape, axis), r.x(1)}, axis), axis, extent);
  });
  if (r.wanted == 2) return chain(r.g, narrow(others, axis, 0, extent));
  return chain(gather_unchecked(r.g, r.x(1), axis), has_start ? narrow(others, axis, extent, count) : others);
}

Tensor meeting_rule(const RuleInputs& r) {
  const auto scattering = r.node.attributes.as<Scattering>();
  const Tensor &values = r.x(0), &indices = r.x(1);
  const auto own = [&](const Tensor& of_places) { return gather_unchecked(of_places, indices, scattering.axis); };
  const auto total_on = [&](const Tensor& base, const Tensor& terms) {
    return scatter_add(base.defined() ? base : zeros(r.node.shape, r.node.dtype), scattering.axis, indices, terms);
  };
  if (scattering.meeting == Meeting::last) {
    const Tensor& writers =
        r.once([&] { return last_writers(indices, r.node.extent(scattering.axis), scattering.axis); });
    const Tensor none = selected_zero(r.node.dtype);
    return r.wanted == 0 ? where(own(writers) == places_along(indices.shape(), scattering.axis), own(r.g), none)
                         : where(writers < 0, r.g, none);
  }
  if (scattering.meeting != Meeting::prod) {
    if (r.shared.empty()) {
      const Tensor winners = indicator_of_extreme(values, own(r.y()));
      const Tensor stays = r.node.input_count == 3 ? indicator_of_extreme(r.x(2), r.y()) : Tensor();
      r.shared = {winners, chain_divide(r.g, total_on(stays, winners)), stays};
    }
    return chain_constant(r.wanted == 0 ? own(r.shared[1]) : r.shared[1], r.shared[r.wanted]);
  }
  return gradient_of_factors(r, scattering.axis);
}

// StableHLO does not say which of the values that meet comes last, so `last` first finds that one's position.
hlo::Value lowered_meeting(const LoweredOp& op) {
  const auto [axis, meeting] = op.node.attributes.as<Scattering>();
  const hlo::Value values = op.x[0];
  const hlo::Value indices = op.x[1];
  const auto start_or = [&](hlo::Value neutral) {
    return hlo::broadcast(op.x.size() == 3 ? op.x[2] : neutral, op.dims());
  };
  if (meeting == Meeting::max)
    return hlo::scatter_elements("maximum", start_or(hlo::least_of(values)), indices, values, axis);
  if (meeting == Meeting::min)
    return hlo::scatter_elements("minimum", start_or(hlo::most_of(values)), indices, values, axis);
  if (meeting == Meeting::prod) {
    const hlo::Value start = hlo::widest(start_or(op.number(1)));
    return hlo::convert(hlo::scatter_elements("multiply", start, indices, hlo::widest(values), axis), op.scalar());
  }
  const hlo::Value nobody = hlo::broadcast(hlo::number(op.function(), hlo::Scalar::i64, -1), op.dims());
  const hlo::Value writers =
      hlo::scatter_elements("maximum", nobody, indices, hlo::iota(op.function(), indices.type(), axis), axis);
  return hlo::select(writers < 0, start_or(op.number(-1)), hlo::take_elements(values, writers, axis));
}

constexpr Op meeting_op{
    .name = "scatter_reduce",
    .batch = batch_next_axis<Scattering>,
    .notation = {.settings =
                     [](const Node& node) {
                       const auto [axis, meeting] = node.attributes.as<Scattering>();
                       return sentence(std::array{"last", "max", "min", "prod"}[static_cast<std::size_t>(meeting)],
                                       ", axis ", axis);
                     }},
    .kernel =
        [](const Node& result, Inputs inputs) {
          if (result.dtype == i64) return meet_as<std::int64_t>(result, inputs);
          with_float_type(result.dtype, [&]<class T>(T) { meet_as<T>(result, inputs); });
        },
    .derivative = meeting_rule,
    .reads = {reads_inputs | reads_result, 0, reads_inputs | reads_result},
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto [axis, meeting] = w.node().attributes.as<Scattering>();
                   if (meeting != Meeting::last) fail("onnx", "the op scatter_reduce cannot be exported");
                   const auto start = w.node().input_count == 3 ? w.x(2) : w.add("Expand", {w.number(-1), w.shape()});
                   return w.add("ScatterElements", {start, w.x(1), w.x()}, {{"axis", std::int64_t{axis}}});
                 }},
    .stablehlo = {.write = lowered_meeting},
};

Tensor met(const Tensor& values, const Tensor& indices, std::int64_t extent, Scattering scattering,
           const Tensor& start) {
  Shape shape = values.shape();
  shape.set(scattering.axis, extent);
  if (start.defined()) return apply_as<meeting_op>(shape, Attributes::of(scattering), values, indices, start);
  return apply_as<meeting_op>(shape, Attributes::of(scattering), values, indices);
}

/// Checks a call, and gives `write` the corner of `x` that the indices reach.
template <class Write>
Tensor scattered(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values, const char* caller,
                 const Write& write) {
  const ElementIndices picks(node_of(x, caller), axis, indices, caller);
  check_values_for(indices, values, caller);
  const Tensor whole = convert(x, common_dtype(std::array{x, values}, Domain::any, caller));
  const auto within = [&](const auto& self, const Tensor& part, std::size_t i) -> Tensor {
    if (i == picks.reached.size()) return write(part, static_cast<std::uint32_t>(picks.axis));
    if (picks.reached[i] == part.shape()[i]) return self(self, part, i + 1);
    const Tensor corner = self(self, slice(part, i, 0, picks.reached[i]), i + 1);
    return slice_scatter(convert(part, Promotion(node_of(corner))), corner, i, 0);  // A mean of integers is a float.
  };
  return within(within, whole, 0);
}

}  // namespace

Tensor scatter(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values) {
  return scattered(x, axis, indices, values, "scatter", [&](const Tensor& part, std::uint32_t along) {
    if (indices.shape()[along] == 0) return depend(part, values);
    const Tensor start = promote(part, Domain::numbers, "scatter");
    const Tensor written =
        met(convert(values, Promotion(node_of(start))), indices, part.shape()[along], {along, Meeting::last}, start);
    return part.dtype() == boolean ? written != 0 : written;
  });
}

Tensor scatter_reduce(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values, Combine combine,
                      Flag include_self) {
  return scattered(x, axis, indices, values, "scatter_reduce", [&](const Tensor& given, std::uint32_t along) {
    const Tensor part = promote(given, Domain::numbers, "scatter_reduce");
    const auto is_missed = [&] { return last_writers(indices, part.shape()[along], along) < 0; };
    if (combine == Combine::sum || combine == Combine::mean) {
      Tensor total = scatter_add(include_self ? part : where(is_missed(), part, 0), along, indices, values);
      if (combine == Combine::sum) return total;
      const Tensor counts = scatter_add(full(part.shape(), include_self.value, i64), along, indices,
                                        broadcast_to(ones({}, i64), indices.shape()));
      return total / maximum(counts, 1);
    }
    const Meeting extreme = combine == Combine::max ? Meeting::max : Meeting::min;
    const bool is_extreme = combine == Combine::max || combine == Combine::min;
    const Scattering how{along, is_extreme ? extreme : Meeting::prod};
    const std::int64_t extent = part.shape()[along];
    const Tensor alike = convert(values, Promotion(node_of(part)));
    if (!include_self) return where(is_missed(), part, met(alike, indices, extent, how));
    return met(alike, indices, extent, how, part);
  });
}

}  // namespace pullback
