// Turns `Rule::update(coefficients, gradient, parameter, buffers...)` on vectors into an `UpdateLoop`.
#if defined(PULLBACK_UPDATE_LOOP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_UPDATE_LOOP_INL
#undef PULLBACK_UPDATE_LOOP_INL
#else
#define PULLBACK_UPDATE_LOOP_INL
#endif

#include <algorithm>
#include <utility>

#include "kernels/simd/vectors-inl.hpp"
#include "optim/fused_update.hpp"

/// The `UpdateKernels` of a rule in HWY_NAMESPACE.
#define PULLBACK_UPDATE_KERNELS(Rule)                                                              \
  {                                                                                                \
    PULLBACK_PER_TARGET(Rule::loop),                                                               \
        HWY_NAMESPACE::Rule::template formula<HWY_NAMESPACE::hn::SymbolicVector, kernels::Bundle>, \
        HWY_NAMESPACE::Rule::template formula<HWY_NAMESPACE::hn::Lowered, hlo::Value>              \
  }

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

template <class V>
using CoefficientVectors = std::array<V, std::tuple_size_v<detail::Coefficients>>;

/// A moment that decays under zero gradients would otherwise end among the subnormals, which are slow, and stay there.
template <class V>
HWY_INLINE V flush_subnormal(V x) {
  return hn::IfThenZeroElse(hn::Lt(hn::Abs(x), splat(x, std::numeric_limits<Lane<V>>::min())), x);
}

/// The rare case of `root_of_squares`.
template <class V>
HWY_INLINE V root_of_extreme_squares(V& stored, V keep, V rate, V g, V negligible) {
  using Limits = std::numeric_limits<Lane<V>>;
  const V zero = splat(g, 0);
  const V old_root = hn::IfThenElse(hn::Lt(stored, zero), hn::Neg(stored), hn::Sqrt(hn::Abs(stored)));
  const V a = hn::Mul(hn::Sqrt(keep), old_root), b = hn::Mul(hn::Sqrt(rate), hn::Abs(g));
  const V large = larger(a, b), ratio = hn::IfThenZeroElse(hn::Eq(large, zero), hn::Div(hn::Min(a, b), large));
  const V root = hn::Mul(large, hn::Sqrt(hn::MulAdd(ratio, ratio, splat(g, 1)))), square = hn::Mul(root, root);
  const auto is_tiny = hn::And(hn::Lt(square, splat(g, Limits::min())), hn::Gt(root, negligible));
  stored =
      hn::IfThenElse(hn::Or(is_tiny, hn::Gt(square, splat(g, Limits::max()))), hn::Neg(root), flush_subnormal(square));
  return root;
}

/// Makes `stored` keep · stored + rate · g², and returns its root, which `eps` is about to be added to.
///
/// A gradient's square may lie outside the type's range though the gradient does not. Then minus the root is stored.
template <class V>
HWY_INLINE V root_of_squares(V& stored, V keep, V rate, V g, V eps) {
  using Limits = std::numeric_limits<Lane<V>>;

  const V squares = hn::MulAdd(hn::Mul(rate, g), g, hn::Mul(keep, stored));
  const V negligible = hn::Mul(eps, splat(g, 0x1p-16));
  // With any usual eps, squares that underflow make no difference.
  const V least =
      hn::IfThenElseZero(hn::Lt(hn::Mul(negligible, negligible), splat(g, Limits::min())), splat(g, Limits::min()));
  const auto is_extreme =
      hn::Or(hn::Lt(stored, splat(g, 0)), hn::Or(hn::Lt(squares, least), hn::Gt(squares, splat(g, Limits::max()))));
  if (is_as_usual<false, V>(is_extreme)) {
    stored = flush_subnormal(squares);
    return hn::Sqrt(stored);
  }
  V extreme = stored;
  const V root = root_of_extreme_squares(extreme, keep, rate, g, hn::Max(negligible, splat(g, Limits::min())));
  stored = hn::IfThenElse(is_extreme, extreme, flush_subnormal(squares));
  return hn::IfThenElse(is_extreme, root, hn::Sqrt(flush_subnormal(squares)));
}

/// An `eps` that the type cannot hold still keeps 0 from being divided by 0.
template <class V>
HWY_INLINE V held_eps(V eps) {
  return hn::Max(eps, splat(eps, std::numeric_limits<Lane<V>>::min()));
}

/// g + decay·p. With no decay it is g, even for an infinite p.
template <class V>
HWY_INLINE V decayed(V g, V decay, V p) {
  return hn::IfThenElse(hn::Eq(decay, splat(g, 0)), g, hn::MulAdd(decay, p, g));
}

template <class Rule, class T, std::size_t... i>
HWY_INLINE void update_elements(const detail::Coefficients& coefficients, const detail::UpdateArrays& shared,
                                std::int64_t at, std::int64_t end, std::index_sequence<i...> /*tensors*/) {
  using D = hn::ScalableTag<T>;
  const detail::UpdateArrays arrays = shared;  // A copy that the stores below cannot alias.
  CoefficientVectors<hn::Vec<D>> constants{};
  _Pragma("GCC unroll 8") for (std::size_t c = 0; c < constants.size(); ++c) constants[c] =
      hn::Set(D{}, static_cast<T>(coefficients[c]));
  const auto* gradient = static_cast<const T*>(arrays.gradient);
  for (; at + lanes_of<D> <= end; at += lanes_of<D>) {
    std::array values{hn::LoadU(D{}, static_cast<const T*>(arrays.before[i]) + at)...};
    Rule::update(constants, hn::LoadU(D{}, gradient + at), values[i]...);
    (hn::StoreU(values[i], D{}, static_cast<T*>(arrays.after[i]) + at), ...);
  }
  if (at == end) return;
  const FirstLanes<D> rest(end - at);
  std::array values{rest.load(static_cast<const T*>(arrays.before[i]) + at)...};
  Rule::update(constants, rest.load(gradient + at), values[i]...);
  (rest.store(values[i], static_cast<T*>(arrays.after[i]) + at), ...);
}

/// The base of a rule that keeps `buffers` tensors for each parameter.
template <class Rule, std::size_t buffers>
struct UpdateRule {
  static void loop(const detail::Coefficients& coefficients, const detail::UpdateArrays& arrays, DType dtype,
                   std::int64_t begin, std::int64_t end) {
    constexpr std::make_index_sequence<1 + buffers> tensors;
    if (dtype == f32) return update_elements<Rule, float>(coefficients, arrays, begin, end, tensors);
    update_elements<Rule, double>(coefficients, arrays, begin, end, tensors);
  }

  /// On a stand-in for vectors, which wraps a `Handle`.
  template <template <class> class Vector, class Handle>
  static void formula(std::span<Handle> x, bool is_double) {
    const auto write = [&]<class T, std::size_t... i>(T, std::index_sequence<i...>) {
      CoefficientVectors<Vector<T>> c;
      for (std::size_t k = 0; k < c.size(); ++k) c[k] = {x[k]};
      const std::span arrays = x.subspan(c.size() + 1);
      std::array values{Vector<T>{arrays[i]}...};
      Rule::update(c, Vector<T>{x[c.size()]}, values[i]...);
      std::ranges::copy(values, arrays.begin());
    };
    constexpr std::make_index_sequence<1 + buffers> tensors;
    if (is_double) {
      write(double{}, tensors);
    } else {
      write(float{}, tensors);
    }
  }
};

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
