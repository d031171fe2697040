// Tells the ways apart in which a loss function builds its loss, so that each is checked once.
#pragma once

#include <bitset>

#include "core/op.hpp"

namespace pullback::detail {

void mix_into(std::uint64_t& digest, std::uint64_t word);
/// By its name, since the members of a team compare digests.
void mix_into(std::uint64_t& digest, const Op& op);

/// A digest of one call: the set of its ops, each with the ops that fed it. Shapes and repeats do not count, so
/// sequences of any length have one form. Of a C++ number it holds only whether that is 0, since a weight that starts
/// there hides what it multiplies.
class LossForm {
 public:
  /// Starts the digest of one op, to which its inputs are then added.
  static std::uint64_t pattern_of(const Node& result);
  /// `maker` is the op that made the input from the batch, or null.
  void add_input(std::uint64_t& pattern, const Node& input, const Op* maker);
  void add_pattern(std::uint64_t pattern) { patterns_.set(pattern >> (64 - pattern_bits)); }
  /// For what counts with its order and its repeats.
  void add_in_order(std::uint64_t word) { mix_into(ordered_, word); }

  std::uint64_t digest() const;

 private:
  static constexpr int pattern_bits = 13;

  void add_jitted_call(const Node& call);

  std::bitset<std::size_t{1} << pattern_bits> patterns_;
  std::uint64_t ordered_ = 0;
  const Op* last_call_ = nullptr;
};

}  // namespace pullback::detail
