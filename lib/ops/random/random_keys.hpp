// The library's draws from a generator, which `jit` can follow.
#pragma once

#include <pullback/random.hpp>

namespace pullback::detail {

/// Each makes one draw.
struct RngAccess {
  /// While `jit` traces, this may be a stand-in.
  static std::array<std::uint64_t, 2> state(const Rng& rng) { return {rng.key_, rng.draws_}; }
  static std::uint64_t next(Rng& rng);
  /// As an i64 of rank 0, without its lowest `dropped_bits`.
  static Tensor key(Rng& rng, std::uint32_t dropped_bits = 0);
  /// As the seed of a generator.
  static Rng spawn(Rng& rng);
  /// As the index with which `source` is split.
  static Rng split_by(const Rng& source, Rng& rng);

  // These make none.
  static void set_state(Rng& rng, const std::array<std::uint64_t, 2>& state) {
    rng.key_ = state[0];
    rng.draws_ = state[1];
  }
  /// See `SavedState::call`.
  static std::uint64_t made_in(const Rng& rng) { return rng.made_in_; }
  static void check_saved(const Rng& rng) { rng.check_saved(); }
};

}  // namespace pullback::detail
