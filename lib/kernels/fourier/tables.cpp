#include "kernels/fourier/tables.hpp"

#include <bit>
#include <cmath>
#include <mutex>
#include <numbers>

#include "base/recent_cache.hpp"
#include "kernels/fourier/fourier.hpp"
#include "kernels/fourier/lane_transforms.hpp"

namespace pullback::kernels {

namespace {

struct UnitRoot {
  double cosine, sine;
};

/// exp(2πi k / n). Whole quarter turns are taken out in integers, so that they are exact.
UnitRoot unit_root(std::int64_t k, std::int64_t n) {
  const std::int64_t quarters = (4 * k + n / 2) / n;
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  UnitRoot root{std::cos(angle), std::sin(angle)};
  for (std::int64_t turn = 0; turn < quarters % 4; ++turn) root = {-root.sine, root.cosine};
  return root;
}

void append_root(std::vector<double>& table, const UnitRoot& root) {
  table.push_back(root.cosine);
  table.push_back(root.sine);
}

std::vector<double> twiddles_for(std::int64_t n, std::int64_t band) {
  const std::int64_t rows = rows_of_split(n);
  std::vector<double> table;
  for (std::int64_t k = 0; k < rows; ++k) {
    for (std::int64_t j = 0; j < band; ++j) table.push_back(unit_root(k * j, n).cosine);
    for (std::int64_t j = 0; j < band; ++j) table.push_back(unit_root(k * j, n).sine);
  }
  for (std::int64_t j = 0; j < n / rows; j += band) {
    for (std::int64_t k = 0; k < rows; ++k) append_root(table, unit_root(k * j, n));
  }
  return table;
}

std::vector<double> chirp_for(std::int64_t n) {
  std::vector<double> table;
  for (std::int64_t k = 0, square = 0; k < n; ++k) {
    append_root(table, unit_root(square, 2 * n));
    square = (square + 2 * k + 1) % (2 * n);
  }
  return table;
}

std::vector<double> filter_for(std::int64_t n) {
  const std::int64_t points = points_for_chirp(n);
  const std::vector<double> chirp = chirp_for(n);
  std::vector<double> parts(static_cast<std::size_t>(4 * points));
  double* const re = parts.data();
  double* const im = re + points;
  for (std::int64_t k = 0; k < n; ++k) {
    re[k] = re[(points - k) % points] = chirp[2 * k];
    im[k] = im[(points - k) % points] = -chirp[2 * k + 1];
  }
  const Signals<double> spectrum{im + points, im + 2 * points, points};
  transform_signals<double>({1, 1, points, {re, im, points}, spectrum, -1, 1 / static_cast<double>(points)});
  std::vector<double> table;
  for (std::int64_t k = 0; k < points; ++k) append_root(table, {spectrum.re[k], spectrum.im[k]});
  return table;
}

std::vector<double> table_for(FourierTable kind, std::int64_t n, std::int64_t band) {
  if (kind == FourierTable::twiddles) return twiddles_for(n, band);
  if (kind == FourierTable::chirp) return chirp_for(n);
  if (kind == FourierTable::filter) return filter_for(n);
  std::vector<double> table;
  for (std::int64_t k = 0; k < n; ++k) append_root(table, unit_root(k, n));
  return table;
}

struct KeptTable {
  std::shared_ptr<const void> table;
};

/// Each key is whole, and no mere hash.
class TableCache {
 public:
  std::shared_ptr<const void> find(std::uint64_t key) {
    const std::lock_guard lock(mutex_);
    const auto found = tables_.find(key, [](const KeptTable&) { return true; });
    if (found == tables_.end()) return nullptr;
    tables_.mark_used(found);
    return found->table;
  }

  void keep(std::uint64_t key, std::shared_ptr<const void> table, std::size_t bytes) {
    constexpr std::size_t most_tables = 256, most_bytes = std::size_t{64} << 20;
    const std::lock_guard lock(mutex_);
    if (bytes <= most_bytes) tables_.add(key, {std::move(table)}, bytes);
    tables_.trim(most_tables, most_bytes);
  }

 private:
  std::mutex mutex_;
  detail::RecentCache<KeptTable> tables_;
};

/// It is never destroyed, since a user's static destructor may still transform.
TableCache& table_cache() {
  static auto* const cache = new TableCache;
  return *cache;
}

}  // namespace

template <class T>
std::shared_ptr<const std::vector<T>> fourier_table(FourierTable kind, std::int64_t n) {
  const std::uint64_t key = static_cast<std::uint64_t>(n) << 6U | static_cast<unsigned>(kind) << 4U | sizeof(T);
  if (const auto kept = table_cache().find(key)) return std::static_pointer_cast<const std::vector<T>>(kept);
  const std::vector<double> exact = table_for(kind, n, lines_in_band<T>);
  auto table = std::make_shared<const std::vector<T>>(exact.begin(), exact.end());
  table_cache().keep(key, table, table->size() * sizeof(T));
  return table;
}

template std::shared_ptr<const std::vector<float>> fourier_table(FourierTable, std::int64_t);
template std::shared_ptr<const std::vector<double>> fourier_table(FourierTable, std::int64_t);

bool has_small_factors(std::int64_t points) {
  points >>= std::countr_zero(static_cast<std::uint64_t>(points));
  for (std::int64_t factor = 3; factor <= largest_radix && points > 1; factor += 2) {
    while (points % factor == 0) points /= factor;
  }
  return points == 1;
}

std::int64_t rows_of_split(std::int64_t points) {
  auto rows = static_cast<std::int64_t>(std::sqrt(static_cast<double>(points)));
  while (points % rows != 0) --rows;
  return rows;
}

std::int64_t points_for_chirp(std::int64_t points) {
  const std::int64_t least = 2 * points - 1;
  std::int64_t best = INT64_MAX;
  for (std::int64_t length : {1, 3, 5, 9, 15}) {
    while (length < least) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

}  // namespace pullback::kernels
