// Makes the loops of a pointwise definition. A family's file includes this once for each SIMD target.
//
// A definition computes floats with `static V vector(V...)`, other dtypes with `static R element(T...)`, or both.
// Where neither is quick enough, `own_loop<T>()` gives the loop itself.
// `vector` also writes the op's machine code, unless the definition has `only_loops`, as it must if it calls SLEEF.
// It writes the op's StableHLO too, for every dtype, unless the definition has `stablehlo`. Where only the floats can
// use it, `integer_stablehlo` serves the other dtypes.
#if defined(PULLBACK_POINTWISE_DEFINITION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_POINTWISE_DEFINITION_INL
#undef PULLBACK_POINTWISE_DEFINITION_INL
#else
#define PULLBACK_POINTWISE_DEFINITION_INL
#endif

#include "kernels/array/pointwise_loops-inl.hpp"
#include "kernels/simd/elementary-inl.hpp"
#include "kernels/simd/selected_zeros-inl.hpp"
#include "ops/pointwise/pointwise.hpp"

/// Defines the `Op` called `op` from a definition in HWY_NAMESPACE.
#define PULLBACK_POINTWISE_OP(op, Definition) \
  constexpr detail::Op op = detail::define_pointwise<HWY_NAMESPACE::Definition>(PULLBACK_PER_TARGET(Definition::loops))

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

using namespace detail;
using Operands = std::span<const Tensor>;
using ReadsByInput = std::array<Reads, 3>;

template <class V>
HWY_INLINE V zero_where_zero(V guard, V value) {
  return hn::IfThenZeroElse(hn::Eq(guard, splat(guard, 0)), value);
}

/// a · b where `a` falls to 0 faster than `b` grows, so that 0 · ∞ is 0.
template <class V>
HWY_INLINE V vanishing_product(V a, V b) {
  return zero_where_zero(a, hn::Mul(a, b));
}

/// `usual`, but what `rare()` gives in the lanes that need it.
template <class Mask, class V, class Rare>
HWY_INLINE V unless(Mask is_rare, V usual, Rare rare) {
  if constexpr (!hn::is_lowered<V>) {
    if (hn::AllFalse(hn::DFromV<V>{}, is_rare)) return usual;
  }
  return hn::IfThenElse(is_rare, rare(), usual);
}

/// A function of single elements, on each lane. It is for what `unless` needs rarely.
template <auto element, class V, class... More>
HWY_INLINE V lane_by_lane(V first, More... more) {
  using D = hn::DFromV<V>;
  std::array<std::array<Lane<V>, lanes_of<D>>, 1 + sizeof...(More)> lanes{};
  std::size_t next = 0;
  hn::StoreU(first, D{}, lanes[next++].data());
  (hn::StoreU(more, D{}, lanes[next++].data()), ...);
  for (std::size_t i = 0; i < lanes[0].size(); ++i)
    lanes[0][i] = std::apply([i](const auto&... operands) { return element(operands[i]...); }, lanes);
  return hn::LoadU(D{}, lanes[0].data());
}

template <class Definition, class T>
concept has_own_loop = requires {
  Definition::template own_loop<T>();
};

template <class Definition, class T>
concept has_element = !kernels::HalfWidth<T> && requires {
  &Definition::template element<T>;
};

template <class Definition>
concept has_vector = requires {
  &Definition::template vector<hn::Vec<hn::ScalableTag<float>>>;
};

template <class Definition, class T, std::size_t... i>
constexpr kernels::Loop loop_for(std::index_sequence<i...> /*operands*/) {
  if constexpr (has_own_loop<Definition, T>) {
    return Definition::template own_loop<T>();
  } else if constexpr (std::floating_point<T> && has_vector<Definition>) {
    return vector_loop<Definition, T, i...>;
  } else if constexpr (has_element<Definition, T>) {
    return ElementLoop<&Definition::template element<T>>::run;
  } else {
    return nullptr;
  }
}

/// The base of a definition that takes `arity` operands.
template <class Definition, std::size_t arity>
struct Pointwise {
  static const kernels::Loops loops;

  static constexpr bool only_loops = false;
  static constexpr bool has_formula() { return has_vector<Definition> && !Definition::only_loops; }
  static kernels::Bundle formula(std::span<const kernels::Bundle> x, bool is_double) {
    const auto write = [&]<class T, std::size_t... i>(T, std::index_sequence<i...>) -> kernels::Bundle {
      return Definition::vector(hn::SymbolicVector<T>{x[i]}...);
    };
    return is_double ? write(double{}, std::make_index_sequence<arity>{})
                     : write(float{}, std::make_index_sequence<arity>{});
  }

  static hlo::Value lowered_formula(const LoweredOp& op) {
    if constexpr (requires { Definition::integer_stablehlo; }) {
      if (!is_float(op.node.dtype)) return Definition::integer_stablehlo(op);
    }
    const auto write = [&]<class T, std::size_t... i>(T, std::index_sequence<i...>) -> hlo::Value {
      return Definition::vector(hn::Lowered<T>{op.x[i]}...);
    };
    return op.node.dtype == f64 ? write(double{}, std::make_index_sequence<arity>{})
                                : write(float{}, std::make_index_sequence<arity>{});
  }
};

template <class Definition, std::size_t arity>
constinit const kernels::Loops Pointwise<Definition, arity>::loops{
    loop_for<Definition, float>(std::make_index_sequence<arity>{}),
    loop_for<Definition, double>(std::make_index_sequence<arity>{}),
    loop_for<Definition, std::int64_t>(std::make_index_sequence<arity>{}),
    loop_for<Definition, bool>(std::make_index_sequence<arity>{}),
    loop_for<Definition, kernels::BrainFloat>(std::make_index_sequence<arity>{}),
    loop_for<Definition, kernels::Half>(std::make_index_sequence<arity>{})};

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
