// The functions of <cmath> that MinGW's own library gives too roughly for expected values.
#pragma once

#include <cmath>

#ifdef __MINGW32__
#include <quadmath.h>
#define PULLBACK_REFERENCE(name) name##q
#else
#define PULLBACK_REFERENCE(name) std::name
#endif

namespace pullback::test::reference {

template <class T>
T sin(T x) {
  return static_cast<T>(PULLBACK_REFERENCE(sin)(x));
}

template <class T>
T cos(T x) {
  return static_cast<T>(PULLBACK_REFERENCE(cos)(x));
}

template <class T>
T tan(T x) {
  return static_cast<T>(PULLBACK_REFERENCE(tan)(x));
}

/// With MinGW, that of libquadmath would leave the rounding mode changed.
template <class T>
T lgamma(T x) {
  return static_cast<T>(std::lgamma(static_cast<long double>(x)));
}

template <class T>
T pow(T x, T power) {
  return static_cast<T>(PULLBACK_REFERENCE(pow)(x, power));
}

}  // namespace pullback::test::reference

#undef PULLBACK_REFERENCE
