/// @file
/// @ingroup topic_creation
/// Random tensors that depend only on a seed, never on threads.
#pragma once

#include <array>
#include <cstdint>
#include <pullback/tensor.hpp>

namespace pullback {

namespace detail {
struct RngAccess;
}  // namespace detail

/// A counter-based generator (Philox). Each draw advances it. Give each task its own with `split`.
class Rng {
 public:
  /// A generator whose draws depend only on `seed`.
  explicit Rng(std::uint64_t seed = 0);
  /// A generator at the same point as `other`. The two then make the same draws, each on its own.
  Rng(const Rng& other) : Rng(other.key_) { draws_ = other.draws_; }
  Rng& operator=(const Rng& other) {
    load_state({other.key_, other.draws_});
    return *this;
  }
  ~Rng() = default;

  /// An independent generator. The same index gives the same one until this generator next draws.
  [[nodiscard]] Rng split(std::uint64_t index) const;

  /// 64 random bits. With `min` and `max`, this lets the standard algorithms use the generator.
  std::uint64_t operator()();
  /// The type of one draw, as the standard algorithms require.
  using result_type = std::uint64_t;
  /// The smallest value that a draw can give, which is 0.
  static constexpr std::uint64_t min() { return 0; }
  /// The largest value that a draw can give, which is 2⁶⁴ − 1.
  static constexpr std::uint64_t max() { return UINT64_MAX; }

  /// The whole state: the key, and the number of draws so far.
  std::array<std::uint64_t, 2> state() const;
  /// Goes back to a state that `state()` gave, so that the same draws follow.
  void load_state(const std::array<std::uint64_t, 2>& state);

 private:
  friend struct detail::RngAccess;

  void check_saved() const;

  std::uint64_t key_;
  std::uint64_t draws_ = 0;
  std::uint64_t made_in_;  // The call of a loss that made it, if `fit` was watching one.
};

/// Uniform on [0, 1).
Tensor rand(const Shape& shape, Rng& rng, DType dtype = default_dtype());

/// Normal, with mean 0 and deviation 1.
Tensor randn(const Shape& shape, Rng& rng, DType dtype = default_dtype());

/// Integers from `low` up to but not including `high`.
Tensor randint(Index low, Index high, const Shape& shape, Rng& rng);

/// `count` classes for each row of `weights` [..., classes], with chances in proportion to them. Throws if a weight is
/// negative or not finite, or too few are above 0.
Tensor multinomial(const Tensor& weights, Index count, Rng& rng, Flag replacement = false);
/// The integers from 0 to `count` − 1, shuffled.
Tensor randperm(Index count, Rng& rng);

}  // namespace pullback
