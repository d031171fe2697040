#include "ops/support/selected_zeros.hpp"

#include "core/finite.hpp"
#include "core/leaf.hpp"
#include "ops/shapes/views.hpp"
#include "pullback/ops/pointwise.hpp"

namespace pullback::detail {

namespace {

/// A tensor like `x`, with `map` of each element.
template <class T, class Map>
Tensor mapped(const Node& x, Map map) {
  Tensor result = uninitialised(x.shape, dtype_of<T>, "backward");
  const RowMajor values(x);
  with_stored_type(x.dtype, [&]<class Stored>(Stored) {
    kernels::parallel_for(x.size, static_cast<double>(x.size), [&](std::int64_t begin, std::int64_t end) {
      std::transform(values.elements<Stored>() + begin, values.elements<Stored>() + end,
                     node_of(result).elements<T>() + begin, [map](Stored value) { return map(static_cast<T>(value)); });
    });
  });
  return result;
}

template <class T>
void apply_selection_in(const Node& result, Inputs inputs, const Selection& selection,
                        void (*kernel)(const Node&, Inputs)) {
  const auto product = [&](const Tensor& a, const Tensor& b) {
    Tensor made = uninitialised(result.shape, result.dtype, "backward");
    node_of(made).attributes = result.attributes;
    kernel(node_of(made), std::array{&node_of(a), &node_of(b)});
    return made;
  };
  const auto both = [&](auto map) {
    return std::array{mapped<T>(*inputs[0], [map](T x) { return map(0, x); }),
                      mapped<T>(*inputs[1], [map](T x) { return map(1, x); })};
  };
  const auto at = [](const Tensor& tensor, std::int64_t i) { return Access::node(tensor)->elements<T>()[i]; };
  const auto live = both([selection](std::size_t side, T x) { return stops(selection.stop[side], x) ? T{0} : T{1}; });
  T* const results = result.elements<T>();
  if (!all_finite(result)) {
    const auto finite = both([](std::size_t, T x) { return std::isfinite(x) ? x : T{0}; });
    const auto faulty = both([](std::size_t, T x) { return std::isfinite(x) ? T{0} : T{1}; });
    const Tensor clean = product(finite[0], finite[1]);
    const Tensor left_faults = product(faulty[0], live[1]), right_faults = product(live[0], faulty[1]);
    for (std::int64_t i = 0; i < result.size; ++i) {
      if (at(left_faults, i) == 0 && at(right_faults, i) == 0) results[i] = at(clean, i);
    }
  }
  if (selection.marks == 0) return;
  const Tensor terms = product(live[0], live[1]);
  const T* const counts = node_of(terms).elements<T>();
  kernels::parallel_for(result.size, static_cast<double>(result.size), [=](std::int64_t i, std::int64_t end) {
    for (; i < end; ++i) results[i] = counts[i] == 0 ? -T{0} : results[i];
  });
}

}  // namespace

Tensor selected_zero(DType dtype) { return set_selective(literal(-0.0, dtype), true); }

Tensor as_selective(const Tensor& g) { return is_selective(g) ? g : set_selective(depend(g, g), true); }

double number_in(const Tensor& constant) { return literal_value(node_of(constant)); }

bool may_ignore_selection(const Node& result, const Selection& selection) {
  if (selection.is_plain()) return false;
  return with_float_type(result.dtype, [&]<class T>(T) {
    return !kernels::all_finite(result.elements<T>(), result.size, selection.marks != 0);
  });
}

bool fill_if_all_stopped(const Node& result, Inputs inputs, const Selection& selection) {
  return with_float_type(result.dtype, [&]<class T>(T) {
    for (std::size_t side = 0; side < 2; ++side) {
      const Node& x = *inputs[side];
      if (selection.stop[side] != Zeros::selected || x.size < 256 || x.dtype != result.dtype) continue;
      // A few elements from all over rule out nearly any other gradient, before a view would be copied.
      const kernels::Strided layout = collapse(x.shape, strides_of(x));
      std::int64_t seen = 0;
      while (seen < 61 && is_selected_zero(x.elements<T>()[layout.offset_of(seen * (x.size - 1) / 60)])) ++seen;
      if (seen < 61) continue;
      const RowMajor values(x);
      if (!std::all_of(values.elements<T>(), values.elements<T>() + x.size, is_selected_zero<T>)) continue;
      std::fill_n(result.elements<T>(), result.size, selection.marks != 0 ? -T{0} : T{0});
      return true;
    }
    return false;
  });
}

void apply_selection(const Node& result, Inputs inputs, const Selection& selection,
                     void (*kernel)(const Node& result, Inputs inputs)) {
  with_float_type(result.dtype, [&]<class T>(T) { apply_selection_in<T>(result, inputs, selection, kernel); });
}

hlo::Value lowered_product(const LoweredOp& op, const std::function<hlo::Value(hlo::Value, hlo::Value)>& product) {
  const Selection selection = selection_of(op.node);
  const hlo::Value plain = product(op.x[0], op.x[1]);
  if (selection.is_plain() || !op.context.applies_selection()) return plain;

  std::array<hlo::Value, 2> live, finite, faulty;
  for (std::size_t side = 0; side < 2; ++side) {
    const hlo::Value x = hlo::convert(op.x[side], op.scalar());
    live[side] = hlo::filled_like(x, 1);
    if (selection.stop[side] == Zeros::all) live[side] = hlo::select(hlo::equal(x, 0), 0, live[side]);
    if (selection.stop[side] == Zeros::selected) live[side] = hlo::select(hlo::is_minus_zero(x), 0, live[side]);
    finite[side] = hlo::select(hlo::is_finite(x), x, 0);
    faulty[side] = hlo::convert(!hlo::is_finite(x), op.scalar());
  }
  // A convolution may round the counts.
  const hlo::Value is_clean = product(faulty[0], live[1]) + product(live[0], faulty[1]) < 0.5;
  const hlo::Value corrected = hlo::plain_zeros(hlo::select(is_clean, product(finite[0], finite[1]), plain));
  return selection.marks == 0 ? corrected : hlo::select(product(live[0], live[1]) < 0.5, -0.0, corrected);
}

}  // namespace pullback::detail
