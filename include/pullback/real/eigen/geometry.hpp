/// @file
/// Eigen's `AngleAxis` of a quaternion or a matrix, on the scalars. Not for users.
#pragma once

#include <Eigen/Geometry>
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

}  // namespace pullback::real::inner

/// @cond
#define PULLBACK_ANGLE_AXIS(T)                                                             \
  template <>                                                                              \
  template <class Rotation>                                                                \
  Eigen::AngleAxis<T>& Eigen::AngleAxis<T>::operator=(const QuaternionBase<Rotation>& q) { \
    pullback::real::inner::set_angle_and_axis<T>(q.w(), q.vec(), m_angle, m_axis);         \
    return *this;                                                                          \
  }
PULLBACK_ANGLE_AXIS(pullback::real::Real)
PULLBACK_ANGLE_AXIS(pullback::real::Dual)
PULLBACK_ANGLE_AXIS(pullback::real::Traced)
#undef PULLBACK_ANGLE_AXIS
/// @endcond
