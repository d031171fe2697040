// Shares the rows of a batch out among threads.
#pragma once

#include "base/parallel.hpp"
#include "core/stopwatch.hpp"

namespace pullback::real::inner {

/// Calls `body(begin, end)` on pieces of [0, count). What a user's function costs is found by timing the first.
void for_each_piece(std::int64_t count, const auto& body) {
  if (count == 0) return;
  const detail::Stopwatch watch;
  body(0, 1);
  kernels::parallel_for(count - 1, watch.seconds() * 1e9 * static_cast<double>(count - 1),
                        [&](std::int64_t begin, std::int64_t end) { body(begin + 1, end + 1); });
}

}  // namespace pullback::real::inner
