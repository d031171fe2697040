// Writing values to indexed places, where several may meet.
#include <limits>

#include "ops/batching.hpp"
#include "ops/indexing.hpp"
#include "ops/pointwise.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

enum class Meeting : std::uint32_t { last, max, min, prod };

struct Scattering {
  std::uint32_t axis;
  Meeting meeting;
};

/// For each place along `axis`, what the values with that index make together. With none, `last` gives −1.
Tensor met(const Tensor& values, const Tensor& indices, std::int64_t extent, Scattering scattering);

/// Each element's own index along `axis`.
Tensor places_along(const Shape& shape, std::size_t axis) {
  Shape line{shape[axis]};
  while (line.size() < shape.size() - axis) line.push_back(1);
  return stretched(reshaped(arange(shape[axis]), line), shape);
}

template <class T, class Meet>
void meet_all(const Node& result, Inputs inputs, T start, Meet meet) {
  const std::size_t axis = result.attributes.as<Scattering>().axis;
  const kernels::Folding from = around(*inputs[0], axis);
  const RowMajor values(*inputs[0]), indices(*inputs[1]);
  const std::int64_t block = result.extent(axis) * from.inner;
  kernels::parallel_for(from.outer, 2 * static_cast<double>(inputs[0]->size),
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t i = begin * from.length * from.inner; begin < end; ++begin) {
                            T* const places = result.elements<T>() + begin * block;
                            std::fill_n(places, block, start);
                            for (std::int64_t row = 0; row < from.length; ++row) {
                              for (std::int64_t column = 0; column < from.inner; ++column, ++i) {
                                T& place = places[indices.elements<std::int64_t>()[i] * from.inner + column];
                                place = meet(place, values.elements<T>()[i]);
                              }
                            }
                          }
                        });
}

template <class T>
void meet_as(const Node& result, Inputs inputs) {
  using Limits = std::numeric_limits<T>;
  using Wrapping = std::conditional_t<Limits::is_integer, std::uint64_t, T>;
  const T most = Limits::is_integer ? Limits::max() : Limits::infinity();
  switch (result.attributes.as<Scattering>().meeting) {
    case Meeting::last:
      return meet_all(result, inputs, T{-1}, [](T, T b) { return b; });
    case Meeting::max:
      return meet_all(result, inputs, -most - Limits::is_integer, [](T a, T b) { return b > a || b != b ? b : a; });
    case Meeting::min:
      return meet_all(result, inputs, most, [](T a, T b) { return b < a || b != b ? b : a; });
    case Meeting::prod:
      return meet_all(result, inputs, T{1}, [](T a, T b) { return static_cast<T>(static_cast<Wrapping>(a) * b); });
  }
}

// A product's other factors are those that are not 0, times the zeros. The zeros stay in the formula, so that they have
// their own slopes. Past two of them, a power stands in that has no finite curvature, where a wrong one would be 0.
Tensor meeting_rule(const RuleInputs& r) {
  const auto scattering = r.node.attributes.as<Scattering>();
  const Tensor &values = r.x(0), &indices = r.x(1);
  const auto own = [&](const Tensor& of_places) { return gather_unchecked(of_places, indices, scattering.axis); };
  const auto total = [&](const Tensor& terms) {
    return own(scatter_add(zeros(r.node.shape, r.node.dtype), scattering.axis, indices, terms));
  };
  if (scattering.meeting != Meeting::prod) {
    const Tensor winners = indicator_of_equal(values, own(r.y()));
    return chain_constant(chain_divide(own(r.g), total(winners)), winners);
  }
  const Tensor is_zero = values == 0, flags = is_zero.to(r.node.dtype), others = total(flags) - flags;
  const Tensor factors = where(is_zero, 1, values), nulls = where(is_zero, values, 0), sum = total(nulls) - nulls;
  const Tensor rest = own(met(factors, indices, r.node.extent(scattering.axis), scattering)) / factors;
  return chain(own(r.g), rest * where(others == 0, 1, where(others == 1, sum, pow(sum, 1.5))));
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
    .reads = {reads_inputs | reads_result},
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto [axis, meeting] = w.node().attributes.as<Scattering>();
                   if (meeting != Meeting::last) fail("onnx", "the op scatter_reduce cannot be exported");
                   return w.add("ScatterElements", {w.add("Expand", {w.number(-1), w.shape()}), w.x(1), w.x()},
                                {{"axis", std::int64_t{axis}}});
                 }},
};

Tensor met(const Tensor& values, const Tensor& indices, std::int64_t extent, Scattering scattering) {
  Shape shape = values.shape();
  shape.set(scattering.axis, extent);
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
    return slice_scatter(part, self(self, slice(part, i, 0, picks.reached[i]), i + 1), i, 0);
  };
  return within(within, whole, 0);
}

Tensor last_writers(const Tensor& indices, const Tensor& x, std::uint32_t axis) {
  return met(places_along(indices.shape(), axis), indices, x.shape()[axis], {axis, Meeting::last});
}

}  // namespace

Tensor scatter(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values) {
  return scattered(x, axis, indices, values, "scatter", [&](const Tensor& part, std::uint32_t along) {
    if (indices.shape()[along] == 0) return depend(part, values);
    const Tensor writers = last_writers(indices, part, along);
    return where(writers < 0, part, gather_unchecked(values, maximum(writers, 0), along));
  });
}

Tensor scatter_reduce(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values, Combine combine,
                      Flag include_self) {
  return scattered(x, axis, indices, values, "scatter_reduce", [&](const Tensor& given, std::uint32_t along) {
    const Tensor part = promote(given, Domain::numbers, "scatter_reduce");
    const auto is_missed = [&] { return last_writers(indices, part, along) < 0; };
    if (combine == Combine::sum || combine == Combine::mean) {
      Tensor total = scatter_add(include_self ? part : where(is_missed(), part, 0), along, indices, values);
      if (combine == Combine::sum) return total;
      const Tensor counts = scatter_add(full(part.shape(), include_self.value, i64), along, indices,
                                        broadcast_to(ones({}, i64), indices.shape()));
      return total / maximum(counts, 1);
    }
    const Scattering how{along, combine == Combine::max   ? Meeting::max
                                : combine == Combine::min ? Meeting::min
                                                          : Meeting::prod};
    const std::int64_t extent = part.shape()[along];
    if (!include_self)
      return where(is_missed(), part, met(convert(values, Promotion(node_of(part))), indices, extent, how));
    return met(concat({part, values}, along), concat({places_along(part.shape(), along), indices}, along), extent, how);
  });
}

}  // namespace pullback
