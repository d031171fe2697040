/// @file
/// Eigen's rotations on the scalars, where its own take a short cut for no rotation. Not for users.
#pragma once

#include <Eigen/Geometry>
#include <Eigen/Jacobi>
#include <pullback/real/custom.hpp>
#include <pullback/real/eigen/svd.hpp>

namespace pullback::real::inner {

/// With no rotation there is no axis, and Eigen gives constants. If the rotation can move about only one axis, that is
/// the axis. Otherwise neither it nor the angle has a derivative.
template <class T>
void set_angle_and_axis(const T& w, const Eigen::Vector3<T>& part, T& angle, Eigen::Vector3<T>& axis) {
  const T largest = std::max(abs(part[0]), std::max(abs(part[1]), abs(part[2])));
  if (largest != 0) {
    const Eigen::Vector3<T> scaled = part / largest;
    const T length = scaled.norm();
    angle = 2 * atan2(length * largest, abs(w));
    axis = scaled / T(w < 0 ? T(-length) : length);
    return;
  }
  const auto varies = [](const T& x) { return x.stamp != 0; };
  const auto first = std::ranges::find_if(part, varies);
  if (std::ranges::count_if(part, varies) == 1) {
    angle = 2 * atan(*first / w);
    axis = Eigen::Vector3<T>::Unit(first - part.begin());
    return;
  }
  angle = undefined_slope(part.sum());
  axis = Eigen::Vector3<T>(1 + angle, angle, angle);
}

/// sin(kθ) / sin θ, from cos θ. Near θ = 0 it is the series of ₂F₁(1 − k, 1 + k; 3/2; (1 − cos θ) / 2), times k.
template <class T>
T ratio_of_sines(const T& k, const T& cosine) {
  if (cosine < 0.999) return sin(k * acos(cosine)) / sqrt((1 - cosine) * (1 + cosine));
  T term = k;
  T total = k;
  for (int n = 1; n <= 10; ++n) {
    term *= (n * n - k * k) * (1 - cosine) / (n * (2 * n + 1));
    total += term;
  }
  return total;
}

template <class T>
Eigen::Quaternion<T> between(const Eigen::Vector4<T>& from, const Eigen::Vector4<T>& to, const T& share) {
  const T cosine = from.dot(to);
  const double side = cosine < 0 ? -1 : 1;
  const T of_from = ratio_of_sines<T>(1 - share, side * cosine);
  const T of_to = side * ratio_of_sines<T>(share, side * cosine);
  return Eigen::Quaternion<T>(Eigen::Vector4<T>(of_from * from + of_to * to));
}

/// The rotation that turns (p, q) onto the first axis. Gives the length.
template <class T>
T set_givens(const T& p, const T& q, T& cosine, T& sine) {
  if (p == 0 && q == 0) {
    sine = undefined_slope(p + q);
    cosine = 1 + sine;
    return sine;
  }
  const T length = hypot(p, q);
  cosine = p / length;
  sine = -q / length;
  return length;
}

/// The smaller rotation that makes [[x, y], [y, z]] diagonal. Gives whether there may be one.
template <class T>
bool set_jacobi(const T& x, const T& y, const T& z, T& cosine, T& sine) {
  const T gap = x - z;
  const T radius = hypot(gap, 2 * y);
  T tangent = 0;
  if (radius != 0) {
    tangent = 2 * y / (gap + (gap > 0 ? 1 : -1) * radius);
  } else if (!is_constant_zero(y)) {
    tangent = undefined_slope(gap + y);
  }
  cosine = 1 / hypot(tangent, 1);
  sine = -tangent * cosine;
  return !is_constant_zero(y);
}

}  // namespace pullback::real::inner

/// @cond
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#define PULLBACK_SLERP(T, Own)                                                                                      \
  template <>                                                                                                       \
  template <class Rotation>                                                                                         \
  Eigen::Quaternion<T> Eigen::QuaternionBase<Own>::slerp(const T& t, const QuaternionBase<Rotation>& other) const { \
    return pullback::real::inner::between<T>(coeffs(), other.coeffs(), t);                                          \
  }
#define PULLBACK_ROTATIONS(T)                                                              \
  template <>                                                                              \
  template <class Rotation>                                                                \
  Eigen::AngleAxis<T>& Eigen::AngleAxis<T>::operator=(const QuaternionBase<Rotation>& q) { \
    pullback::real::inner::set_angle_and_axis<T>(q.w(), q.vec(), m_angle, m_axis);         \
    return *this;                                                                          \
  }                                                                                        \
  PULLBACK_SLERP(T, Eigen::Quaternion<T>)                                                  \
  PULLBACK_SLERP(T, Eigen::Map<Eigen::Quaternion<T>>)                                      \
  PULLBACK_SLERP(T, Eigen::Map<const Eigen::Quaternion<T>>)                                \
  template <>                                                                              \
  inline void Eigen::JacobiRotation<T>::makeGivens(const T& p, const T& q, T* r) {         \
    const T length = pullback::real::inner::set_givens(p, q, m_c, m_s);                    \
    if (r != nullptr) *r = length;                                                         \
  }                                                                                        \
  template <>                                                                              \
  inline bool Eigen::JacobiRotation<T>::makeJacobi(const T& x, const T& y, const T& z) {   \
    return pullback::real::inner::set_jacobi(x, y, z, m_c, m_s);                           \
  }
PULLBACK_ROTATIONS(pullback::real::Real)
PULLBACK_ROTATIONS(pullback::real::Dual)
PULLBACK_ROTATIONS(pullback::real::Traced)
#undef PULLBACK_ROTATIONS
#undef PULLBACK_SLERP
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
/// @endcond
