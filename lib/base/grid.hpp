// Cuts work along two axes, for more threads than one axis could keep busy.
#pragma once

#include "base/interval.hpp"

namespace pullback::kernels {

struct GridAxis {
  std::int64_t units;      ///< A part has a whole number of them.
  std::int64_t unit_size;  ///< In rows, columns or the like.
  /// What a part does for each index of the other axis, such as packing an operand, takes as long as this many more.
  std::int64_t overhead;
  std::int64_t least_parts = 1;

  std::int64_t cost_of_part(std::int64_t parts) const { return divide_up(units, parts) * unit_size + overhead; }
};

/// The number of parts along each axis.
struct Grid {
  std::int64_t size() const { return down * across; }

  std::int64_t down, across;
};

/// The one that `workers` finish soonest, if they have `copies` of it to share.
inline Grid best_grid(const GridAxis& down, const GridAxis& across, std::int64_t workers, std::int64_t copies = 1) {
  Grid best{1, 1};
  std::int64_t least_cost = INT64_MAX;
  for (std::int64_t columns = 1; columns <= std::min(workers, across.units); ++columns) {
    const std::int64_t rounds = divide_up(down.least_parts * columns * copies, workers);
    const std::int64_t rows = std::min(rounds * workers / (columns * copies), down.units);
    const std::int64_t cost = rounds * down.cost_of_part(rows) * across.cost_of_part(columns);
    if (cost >= least_cost) continue;
    least_cost = cost;
    best = {rows, columns};
  }
  return best;
}

}  // namespace pullback::kernels
