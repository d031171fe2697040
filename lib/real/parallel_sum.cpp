// The pieces of a sum follow from its sizes alone, and are added in order, so the threads cannot change the bits.
#include <numeric>
#include <pullback/real/parallel_sum.hpp>

#include "core/option_checks.hpp"
#include "real/rows.hpp"

namespace pullback::real::inner {
namespace {

class Pieces {
 public:
  /// A piece should have a tape that fits in the cache. But each also has a slope for everything that is shared.
  Pieces(std::int64_t terms, std::size_t shared) : terms_(terms) {
    constexpr std::int64_t usual = 64, least = 16, terms_in_each = 256, most_slopes = 1 << 20;
    const std::int64_t affordable = std::max(least, most_slopes / static_cast<std::int64_t>(shared + 1));
    count = std::min({terms, std::max(usual, terms / terms_in_each), affordable});
  }

  template <class T>
  T sum_of(std::int64_t number, std::span<const T> shared, const PartialSum<T>& piece) const {
    return piece(shared, start_of(number), start_of(number + 1));
  }

  std::int64_t count;

 private:
  std::int64_t start_of(std::int64_t number) const {
    return terms_ / count * number + std::min(number, terms_ % count);
  }

  std::int64_t terms_;
};

template <class T>
T sum_of_all(const Pieces& pieces, std::span<const T> shared, const PartialSum<T>& piece) {
  T total = 0;
  for (std::int64_t number = 0; number < pieces.count; ++number) total += pieces.sum_of(number, shared, piece);
  return total;
}

double sum_of_all(const Pieces& pieces, std::span<const double> shared, const PartialSum<double>& piece) {
  detail::PoolVector<double> sums(static_cast<std::size_t>(pieces.count));
  for_each_piece(pieces.count, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t number = begin; number < end; ++number)
      sums[static_cast<std::size_t>(number)] = pieces.sum_of(number, shared, piece);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

/// Writes a piece's slopes, with −0 for what it does not depend on, and then its value.
void differentiate_piece(const Pieces& pieces, std::int64_t number, std::span<const Real> shared,
                         std::span<const double> point, const PartialSum<Real>& piece, std::span<double> row) {
  Recording recording(point, expected_edges_of<Pieces>);
  detail::PoolVector<Real> own(recording.inputs().begin(), recording.inputs().end());
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (shared[i].stamp == 0) own[i] = shared[i];
  }
  const Real sum = pieces.sum_of<Real>(number, own, piece);
  const std::span slopes = row.first(point.size());
  row.back() = recording.gradient(sum, slopes);
  if (std::ranges::count(slopes, 0) > 0) recording.write_slopes({&sum, 1}, slopes);
}

Real sum_of_all(const Pieces& pieces, std::span<const Real> shared, const PartialSum<Real>& piece) {
  const std::vector<double> point = numbers_of(shared);
  const std::size_t width = shared.size() + 1;
  const Block<double> rows(static_cast<std::size_t>(pieces.count) * width);
  for_each_piece(pieces.count, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t number = begin; number < end; ++number)
      differentiate_piece(pieces, number, shared, point, piece,
                          rows.subspan(static_cast<std::size_t>(number) * width, width));
  });
  detail::PoolVector<double> total(width, -0.0);
  total.back() = 0;
  for (std::size_t first = 0; first < rows.size(); first += width) {
    for (std::size_t i = 0; i < width; ++i) total[i] += rows[first + i];
  }
  if (std::ranges::all_of(shared, [](const Real& x) { return x.stamp == 0; })) return total.back();
  if (tape.recording == nullptr) refuse_stale_value();
  return tape.recording->add_entry(total.back(), shared, total);
}

}  // namespace

template <class T>
T sum_in_pieces(std::int64_t count, std::span<const T> shared, const PartialSum<T>& piece) {
  detail::check_not_negative("parallel_sum", "the count", static_cast<double>(count));
  return sum_of_all(Pieces(count, shared.size()), shared, piece);
}

template double sum_in_pieces(std::int64_t, std::span<const double>, const PartialSum<double>&);
template Real sum_in_pieces(std::int64_t, std::span<const Real>, const PartialSum<Real>&);
template Dual sum_in_pieces(std::int64_t, std::span<const Dual>, const PartialSum<Dual>&);
template Traced sum_in_pieces(std::int64_t, std::span<const Traced>, const PartialSum<Traced>&);

}  // namespace pullback::real::inner
