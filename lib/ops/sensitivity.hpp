// Tells a singular matrix from one that is only badly scaled, in n² steps.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <pullback/pool_allocator.hpp>

namespace pullback::detail {

/// How far a solution of L U x = b moves, against its own size, when each term of L U moves by its own. `lower(i, j)`
/// and `upper(i, j)` give the factors. Scaling rows or columns hardly changes it, and for a singular matrix it is about
/// one over the rounding of the factorisation, since v and u then line up with the null vectors.
template <class Lower, class Upper>
class Sensitivity {
  using Vector = PoolVector<double>;

 public:
  Sensitivity(std::int64_t size, Lower l, Upper up)
      : n_(size), lower_(l), upper_(up), v_(static_cast<std::size_t>(n_)), u_(v_) {
    Vector scale(v_), b(v_);
    for (std::int64_t j = 0; j < n_; ++j) {
      for (std::int64_t i = 0; i <= j; ++i) scale.data()[j] = std::max(scale.data()[j], std::abs(upper_(i, j)));
      v_.data()[j] = 1 / scale.data()[j];
    }
    // Signs and sizes with no pattern, so that no structured matrix is blind to them.
    b = through_magnitudes(v_);
    for (std::int64_t i = 0; i < n_; ++i) v_.data()[i] = b.data()[i] * std::sin(static_cast<double>((i + 1) * (i + 1)));
    substitute(v_, lower_, upper_);
    for (std::int64_t i = 0; i < n_; ++i) {
      u_.data()[i] = std::copysign(scale.data()[i], v_.data()[i]);
      size_of_v_ += u_.data()[i] * v_.data()[i];
    }
    substitute(
        u_, [&](std::int64_t i, std::int64_t j) { return upper_(j, i); },
        [&](std::int64_t i, std::int64_t j) { return lower_(j, i); });
  }

  double to_factors() const { return along(through_magnitudes(v_)); }

  /// The same when each element of the matrix moves by its own size.
  template <class Matrix>
  double to_elements(Matrix a) const {
    Vector moved(v_.size());
    for (std::int64_t i = 0; i < n_; ++i) {
      for (std::int64_t j = 0; j < n_; ++j) moved.data()[i] += std::abs(a(i, j) * v_.data()[j]);
    }
    return along(moved);
  }

 private:
  double along(const Vector& moved) const {
    double total = 0;
    for (std::size_t i = 0; i < u_.size(); ++i) total += std::abs(u_[i]) * moved[i];
    return total / size_of_v_;
  }

  /// |L| |U| |x|
  Vector through_magnitudes(const Vector& x) const {
    Vector inner(x.size()), outer(x.size());
    for (std::int64_t i = 0; i < n_; ++i) {
      for (std::int64_t j = i; j < n_; ++j) inner.data()[i] += std::abs(upper_(i, j) * x.data()[j]);
      for (std::int64_t j = 0; j <= i; ++j) outer.data()[i] += std::abs(lower_(i, j)) * inner.data()[j];
    }
    return outer;
  }

  template <class First, class Second>
  void substitute(Vector& values, First first, Second second) const {
    double* const x = values.data();
    for (std::int64_t i = 0; i < n_; ++i) {
      for (std::int64_t j = 0; j < i; ++j) x[i] -= first(i, j) * x[j];
      x[i] /= first(i, i);
    }
    for (std::int64_t i = n_; i-- > 0;) {
      for (std::int64_t j = i + 1; j < n_; ++j) x[i] -= second(i, j) * x[j];
      x[i] /= second(i, i);
    }
  }

  std::int64_t n_;
  Lower lower_;
  Upper upper_;
  Vector v_, u_;
  double size_of_v_ = 0;
};

}  // namespace pullback::detail
