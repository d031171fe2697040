// Winograd's F(4, 3): four outputs of a kernel of three, from six products (Lavin and Gray, 2016).
//
// Polynomials are evaluated at 0, ±a, ±b and ∞, with a = 1/√2 and b = √2. Those round several times less than 1 and 2.
#if defined(PULLBACK_WINOGRAD_TRANSFORMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_WINOGRAD_TRANSFORMS_INL
#undef PULLBACK_WINOGRAD_TRANSFORMS_INL
#else
#define PULLBACK_WINOGRAD_TRANSFORMS_INL
#endif

#include <array>
#include <numbers>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE::winograd {

inline constexpr double b = std::numbers::sqrt2, a = b / 2;
// What the value of the kernel at each of those points is divided by.
inline constexpr double at_a = -1.5, at_b = 6;

/// factor · x + y
template <class V>
HWY_INLINE V plus(double factor, V x, V y) {
  return hn::MulAdd(splat(x, factor), x, y);
}

template <class V>
HWY_INLINE V times(double factor, V x) {
  return hn::Mul(splat(x, factor), x);
}

struct Input {
  static constexpr int from = 6, to = 6;
  template <class V>
  static HWY_INLINE std::array<V, to> of(const std::array<V, from>& d) {
    const V even_a = plus(-2, d[2], d[4]);
    const V odd_a = plus(-2, d[1], d[3]);
    const V even_b = plus(-0.5, d[2], d[4]);
    const V odd_b = plus(-0.5, d[1], d[3]);
    return {plus(-0.5, d[2], hn::Add(even_a, d[0])),
            plus(a, odd_a, even_a),
            plus(-a, odd_a, even_a),
            plus(b, odd_b, even_b),
            plus(-b, odd_b, even_b),
            plus(-2, odd_b, plus(-0.5, d[3], d[5]))};
  }
};

struct Kernel {
  static constexpr int from = 3, to = 6;
  template <class V>
  static HWY_INLINE std::array<V, to> of(const std::array<V, from>& g) {
    const V even_a = plus(0.5 / at_a, g[2], times(1 / at_a, g[0]));
    const V even_b = plus(2 / at_b, g[2], times(1 / at_b, g[0]));
    return {g[0],
            plus(a / at_a, g[1], even_a),
            plus(-a / at_a, g[1], even_a),
            plus(b / at_b, g[1], even_b),
            plus(-b / at_b, g[1], even_b),
            g[2]};
  }
};

struct Output {
  static constexpr int from = 6, to = 4;
  template <class V>
  static HWY_INLINE std::array<V, to> of(const std::array<V, from>& m) {
    const V even_a = hn::Add(m[1], m[2]);
    const V odd_a = hn::Sub(m[1], m[2]);
    const V even_b = hn::Add(m[3], m[4]);
    const V odd_b = hn::Sub(m[3], m[4]);
    return {hn::Add(hn::Add(m[0], even_a), even_b), plus(a, odd_a, times(b, odd_b)),
            plus(0.5, even_a, hn::Add(even_b, even_b)), plus(a / 2, odd_a, plus(2 * b, odd_b, m[5]))};
  }
};

// The adjoints of the last two, for the gradient of the kernel.

struct OutputAdjoint {
  static constexpr int from = 4, to = 6;
  template <class V>
  static HWY_INLINE std::array<V, to> of(const std::array<V, from>& y) {
    const V even_a = plus(0.5, y[2], y[0]);
    const V odd_a = plus(0.5, y[3], y[1]);
    const V even_b = plus(2, y[2], y[0]);
    const V odd_b = plus(2, y[3], y[1]);
    return {y[0], plus(a, odd_a, even_a), plus(-a, odd_a, even_a), plus(b, odd_b, even_b), plus(-b, odd_b, even_b),
            y[3]};
  }
};

struct KernelAdjoint {
  static constexpr int from = 6, to = 3;
  template <class V>
  static HWY_INLINE std::array<V, to> of(const std::array<V, from>& u) {
    const V even_a = hn::Add(u[1], u[2]);
    const V odd_a = hn::Sub(u[1], u[2]);
    const V even_b = hn::Add(u[3], u[4]);
    const V odd_b = hn::Sub(u[3], u[4]);
    return {plus(1 / at_a, even_a, plus(1 / at_b, even_b, u[0])), plus(a / at_a, odd_a, times(b / at_b, odd_b)),
            plus(0.5 / at_a, even_a, plus(2 / at_b, even_b, u[5]))};
  }
};

/// Down the columns of a square and then along its rows. `load(row, column)` gives a vector, and `store` takes one.
template <class Transform, class D, class Load, class Store>
HWY_INLINE void transform(Load load, Store store) {
  using V = hn::Vec<D>;
  std::array<std::array<V, Transform::from>, Transform::to> halfway{};
  PULLBACK_UNROLLED for (int column = 0; column < Transform::from; ++column) {
    std::array<V, Transform::from> line{};
    PULLBACK_UNROLLED for (int row = 0; row < Transform::from; ++row) line[row] = load(row, column);
    const std::array made = Transform::of(line);
    PULLBACK_UNROLLED for (int row = 0; row < Transform::to; ++row) halfway[row][column] = made[row];
  }
  PULLBACK_UNROLLED for (int row = 0; row < Transform::to; ++row) {
    const std::array made = Transform::of(halfway[row]);
    PULLBACK_UNROLLED for (int column = 0; column < Transform::to; ++column) store(row, column, made[column]);
  }
}

}  // namespace pullback::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif
