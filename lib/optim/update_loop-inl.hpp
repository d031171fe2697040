// Turns `Rule::update(coefficients, gradient, parameter, buffers...)` on vectors into an `UpdateLoop`.
#if defined(PULLBACK_UPDATE_LOOP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_UPDATE_LOOP_INL
#undef PULLBACK_UPDATE_LOOP_INL
#else
#define PULLBACK_UPDATE_LOOP_INL
#endif

#include <utility>

#include "kernels/vectors-inl.hpp"
#include "optim/fused_update.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

template <class V>
using CoefficientVectors = std::array<V, std::tuple_size_v<detail::Coefficients>>;

/// A moment that decays under zero gradients would otherwise end among the subnormals, which are slow, and stay there.
template <class V>
HWY_INLINE V flush_subnormal(V x) {
  return hn::IfThenZeroElse(hn::Lt(hn::Abs(x), splat(x, std::numeric_limits<hn::TFromV<V>>::min())), x);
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
};

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
