// SLEEF's elementary functions on whole Highway vectors, as `sleef::exp(v)` and so on.
//
// SLEEF's header hides its wide functions unless the whole file is built with -m flags, so they are declared here.
#if defined(PULLBACK_SLEEF_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_SLEEF_INL
#undef PULLBACK_SLEEF_INL
#else
#define PULLBACK_SLEEF_INL
#endif

#include "kernels/simd/vectors-inl.hpp"
#include "kernels/simd/wide_call.hpp"

#undef PULLBACK_SLEEF_F32
#undef PULLBACK_SLEEF_F64
#if HWY_TARGET == HWY_AVX3
#define PULLBACK_SLEEF_F32(name, ulp) Sleef_##name##f16_##ulp##avx512f
#define PULLBACK_SLEEF_F64(name, ulp) Sleef_##name##d8_##ulp##avx512f
#elif HWY_TARGET == HWY_AVX2
#define PULLBACK_SLEEF_F32(name, ulp) Sleef_##name##f8_##ulp##avx2
#define PULLBACK_SLEEF_F64(name, ulp) Sleef_##name##d4_##ulp##avx2
#elif HWY_TARGET == HWY_SSE4
#define PULLBACK_SLEEF_F32(name, ulp) Sleef_##name##f4_##ulp##sse4
#define PULLBACK_SLEEF_F64(name, ulp) Sleef_##name##d2_##ulp##sse4
#elif HWY_TARGET == HWY_NEON
#define PULLBACK_SLEEF_F32(name, ulp) Sleef_##name##f4_##ulp##advsimd
#define PULLBACK_SLEEF_F64(name, ulp) Sleef_##name##d2_##ulp##advsimd
#else
#define PULLBACK_SLEEF_F32(name, ulp) Sleef_##name##f_##ulp
#define PULLBACK_SLEEF_F64(name, ulp) Sleef_##name##_##ulp
#endif

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE::sleef {

using F32 = hn::Vec<hn::ScalableTag<float>>;
using F64 = hn::Vec<hn::ScalableTag<double>>;

template <auto function, class V, class... More>
HWY_INLINE V call(V x, More... more) {
#if HWY_COMPILER_CLANG && HWY_TARGET <= HWY_AVX2
  V result;
  kernels::wide_call(function, result.raw, x.raw, more.raw...);
  return result;
#else
  return V{function(x.raw, more.raw...)};
#endif
}

#define PULLBACK_BIND_UNARY(name, V, symbol)              \
  extern "C" decltype(V::raw) symbol(decltype(V::raw) x); \
  HWY_INLINE V name(V x) { return call<symbol>(x); }
#define PULLBACK_BIND_BINARY(name, V, symbol)                                 \
  extern "C" decltype(V::raw) symbol(decltype(V::raw) x, decltype(V::raw) y); \
  HWY_INLINE V name(V x, V y) { return call<symbol>(x, y); }
#define PULLBACK_SLEEF(bind, name, ulp) \
  bind(name, F32, PULLBACK_SLEEF_F32(name, ulp)) bind(name, F64, PULLBACK_SLEEF_F64(name, ulp))

#define PULLBACK_QUICK_SLEEF(name)                                      \
  PULLBACK_BIND_UNARY(quick_##name, F32, PULLBACK_SLEEF_F32(name, u35)) \
  PULLBACK_BIND_UNARY(quick_##name, F64, PULLBACK_SLEEF_F64(name, u35))

PULLBACK_SLEEF(PULLBACK_BIND_UNARY, exp, u10)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, log, u10)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, sin, u10)
PULLBACK_QUICK_SLEEF(sin)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, cos, u10)
PULLBACK_QUICK_SLEEF(cos)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, tan, u10)
PULLBACK_QUICK_SLEEF(tan)
PULLBACK_SLEEF(PULLBACK_BIND_BINARY, pow, u10)
PULLBACK_SLEEF(PULLBACK_BIND_BINARY, atan2, u35)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, asin, u35)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, acos, u35)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, atan, u35)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, sinh, u35)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, cosh, u35)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, asinh, u10)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, acosh, u10)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, atanh, u10)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, cbrt, u35)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, log2, u35)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, log10, u10)
PULLBACK_SLEEF(PULLBACK_BIND_UNARY, lgamma, u10)
PULLBACK_SLEEF(PULLBACK_BIND_BINARY, hypot, u35)

}  // namespace pullback::HWY_NAMESPACE::sleef
HWY_AFTER_NAMESPACE();

#endif
