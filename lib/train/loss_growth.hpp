// Finds which sums and C++ numbers in the tail of a loss grow with the rows.
//
// No op shows whether a number counts the rows, or whether the terms of a sum were divided by them. So the loss
// function is given a few rows, and then each of those twice.
#pragma once

#include "train/loss_watcher.hpp"

namespace pullback::detail {

/// How a value changes when each row of a batch is given twice.
enum class Growth : std::uint8_t { unknown, same, doubles, halves };

/// What one call of the loss function showed.
struct Sighting {
  Tail tail{};
  RowScaling scaling{};
};

/// For each value of two tails of one form, where the second had the rows of the first twice.
PoolVector<Growth> growth_between(const Sighting& once, const Sighting& twice);

/// Whether it multiplies by a number that may count these rows, as `mean(losses) * rows` does.
bool multiplies_by_count(const Tail& tail, std::int64_t rows);

/// Whether a sum is 0, as on rows that are all padding. The counts beside it may then be stand-ins.
bool has_empty_sum(const Tail& tail);

/// Digests of a tail. Growth is measured once for each.
struct TailForm {
  std::uint64_t ops = 0;    ///< With the sources.
  std::uint64_t zeros = 0;  ///< Which C++ numbers are 0. A weight that starts there shows its growth only later.

  auto operator<=>(const TailForm&) const = default;
};

TailForm form_of(const Tail& tail);

void mix_into(std::uint64_t& digest, std::uint64_t word);
/// By its name, since the members of a team compare digests.
void mix_into(std::uint64_t& digest, const Op& op);

}  // namespace pullback::detail
