// Lets a draw follow a generator whose state will be another when the ops run.
//
// Under `jit` the key and the count of draws are read on each call. In a loop or under `vmap` the count rises with the
// turn or the sample, so the numbers are those that a plain loop would have drawn.
#pragma once

#include <pullback/random.hpp>

#include "core/modes.hpp"

namespace pullback::detail {

/// A generator's real key and count of draws, as i64 of rank 0.
struct Stream {
  Tensor key, draws;
  std::uint64_t counted_from = 0;  ///< The count that the C++ object has when the real one is `draws`.
};

/// An i64 of rank 0 that is no C++ number, so that a program which reads it serves any value.
Tensor word_tensor(std::uint64_t word);

/// That of a generator as it is now.
Stream fixed_stream(const Rng& rng);

class Streams {
 public:
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;

  /// Null for a generator that does not vary.
  virtual const Stream* stream_of(const Rng& rng) = 0;
  /// For a generator that was seeded from one which varies.
  virtual void add_stream(std::uint64_t key, Stream stream) = 0;
  /// A module's generator is about to be used.
  virtual void uses(const std::shared_ptr<Rng>& generator) = 0;

  enum class Use { reads_bits, reads_state, sets_state };
  /// C++ code is about to do this with a generator, which no op can follow. It throws if that matters.
  virtual void check_use(const Rng& rng, Use use) = 0;

 protected:
  Streams() = default;
  ~Streams() = default;
};

}  // namespace pullback::detail
