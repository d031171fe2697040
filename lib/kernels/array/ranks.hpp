// The place of each of a few keys in their sorted order.
#pragma once

#include <array>
#include <cstdint>

namespace pullback::kernels {

/// Room for the most keys that any processor ranks, which is whole vectors of every target.
using FewKeys = std::array<std::int64_t, 96>;

/// Past so many keys, this processor sorts them sooner in another way.
std::int64_t most_ranked_keys();

/// Gives each of the first `length` keys the count of those that are less, or equal and before it. It reads and writes
/// whole vectors.
void find_ranks(const FewKeys& keys, std::int64_t length, FewKeys& ranks);

}  // namespace pullback::kernels
