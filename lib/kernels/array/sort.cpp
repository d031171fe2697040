// Each element becomes an unsigned key with the same order. A short row's keys are ranked. Of a longer one, only the
// leading bytes of the keys' range are sorted, enough that few elements agree in all of them, and those few are then
// compared.
//
// A pass moves the elements by one byte, from the lowest to the highest, and keeps the order of those that agree in it.
// Threads count the bytes in parts of the row, so each knows where its own elements go. A stable order is unique, so
// the parts cannot change it.
#include "kernels/array/sort.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/array/ranks.hpp"

namespace pullback::kernels {
namespace {

template <class T>
std::uint64_t sort_key_of(T value) {
  constexpr std::uint64_t middle = std::uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
    const auto size = std::uint64_t{std::bit_cast<Bits>(std::abs(value))};
    if (std::isnan(value)) return middle + std::bit_cast<Bits>(std::numeric_limits<T>::infinity()) + 1;
    const std::uint64_t negative = std::signbit(value) ? UINT64_MAX : 0;
    return middle + ((size ^ negative) - negative);
  } else {
    return static_cast<std::uint64_t>(value) ^ middle;
  }
}

template <class Keys>
void sort_by_ranks(const Keys& key_at, std::int64_t length, std::int64_t count, std::int64_t* positions) {
  constexpr std::uint64_t to_signed = std::uint64_t{1} << 63;
  constexpr std::int64_t widest_vector = 8;
  FewKeys keys;
  FewKeys ranks;
  std::fill_n(keys.data() + (length - 1) / widest_vector * widest_vector, widest_vector, 0);
  for (std::int64_t i = 0; i < length; ++i) keys.data()[i] = static_cast<std::int64_t>(key_at(i) ^ to_signed);
  find_ranks(keys, length, ranks);
  FewKeys order;
  for (std::int64_t i = 0; i < length; ++i) order.data()[ranks.data()[i]] = i;
  std::copy_n(order.data(), count, positions);
}

}  // namespace

/// One row, whose `Keys` give the key at each position.
class RadixSort {
 public:
  explicit RadixSort(std::int64_t length)
      : length_(length), parts_(parts_for(0.5 * static_cast<double>(length))), entries_(2 * length), places_(parts_) {}

  template <class Keys>
  void run(const Keys& key_at, std::int64_t count, std::int64_t* positions) {
    const auto bytes = static_cast<unsigned>(
        std::min<std::uint64_t>(std::bit_width(static_cast<std::uint64_t>(length_ - 1)) + 15, 32) / 8);
    const auto [least, most] = range_of(key_at);
    const auto dropped = std::max(static_cast<unsigned>(std::bit_width(most - least)), 8 * bytes) - 8 * bytes;
    in_parts(length_, [=, to = sorted_](std::int64_t /*part*/, Interval own) {
      for (std::int64_t i = own.begin; i < own.end; ++i)
        to[i] = {static_cast<std::uint32_t>((key_at(i) - least) >> dropped), static_cast<std::uint32_t>(i)};
    });
    for (unsigned byte = 0; byte < bytes; ++byte) sort_by_byte(8 * byte);
    in_parts(count, [&](std::int64_t /*part*/, Interval own) {
      for (std::int64_t i = own.begin; i < own.end; ++i) positions[i] = sorted_[i].position;
    });
    if (dropped > 0)
      in_parts(count, [&](std::int64_t /*part*/, Interval own) { break_ties(key_at, own, count, positions); });
  }

 private:
  struct KeyedPosition {
    std::uint32_t leading_bits;
    std::uint32_t position;
  };
  using Counts = std::array<std::uint32_t, 256>;

  /// Calls `work(part, its range)` for near-equal parts of [0, count).
  template <class Work>
  void in_parts(std::int64_t count, const Work& work) const {
    if (parts_ == 1) return work(0, {0, count});
    const auto some = [&](std::int64_t part, std::int64_t end) {
      for (; part < end; ++part) work(part, share_of(count, part, parts_));
    };
    run_in_parts(parts_, parts_, RangeBody(some));
  }

  template <class Keys>
  std::pair<std::uint64_t, std::uint64_t> range_of(const Keys& key_at) const {
    const Scratch<std::uint64_t> ends(2 * parts_);
    in_parts(length_, [&](std::int64_t part, Interval own) {
      std::uint64_t least = UINT64_MAX, most = 0;
      for (std::int64_t i = own.begin; i < own.end; ++i) {
        least = std::min(least, key_at(i));
        most = std::max(most, key_at(i));
      }
      ends[part] = least;
      ends[parts_ + part] = most;
    });
    return {*std::min_element(&ends[0], &ends[parts_]), *std::max_element(&ends[parts_], ends.data() + 2 * parts_)};
  }

  void turn_counts_into_places() const {
    std::uint32_t total = 0;
    if (parts_ == 1) {  // For a short row, this is most of the work.
      for (std::uint32_t& count : places_[0]) total += std::exchange(count, total);
      return;
    }
    for (std::size_t byte = 0; byte < 256; ++byte) {
      for (std::int64_t part = 0; part < parts_; ++part) total += std::exchange(places_[part][byte], total);
    }
  }

  void sort_by_byte(unsigned shift) {
    in_parts(length_, [shift, from = sorted_, all = places_.data()](std::int64_t part, Interval own) {
      all[part].fill(0);
      for (std::int64_t i = own.begin; i < own.end; ++i) ++all[part][from[i].leading_bits >> shift & 255U];
    });
    turn_counts_into_places();
    in_parts(length_, [shift, from = sorted_, to = spare_, all = places_.data()](std::int64_t part, Interval own) {
      for (std::int64_t i = own.begin; i < own.end; ++i)
        to[all[part][from[i].leading_bits >> shift & 255U]++] = from[i];
    });
    std::swap(sorted_, spare_);
  }

  /// For the runs of equal leading bits that start in `own`.
  template <class Keys>
  void break_ties(const Keys& key_at, Interval own, std::int64_t count, std::int64_t* positions) const {
    const auto continues = [&](std::int64_t i) {
      return i < length_ && sorted_[i].leading_bits == sorted_[i - 1].leading_bits;
    };
    const auto comes_first = [&](KeyedPosition a, KeyedPosition b) {
      return std::pair(key_at(a.position), a.position) < std::pair(key_at(b.position), b.position);
    };
    std::int64_t begin = own.begin;
    while (begin > 0 && begin < own.end && continues(begin)) ++begin;
    for (std::int64_t end = 0; begin < own.end; begin = end) {
      for (end = begin + 1; continues(end);) ++end;
      if (std::is_sorted(sorted_ + begin, sorted_ + end, comes_first)) continue;
      std::sort(spare_ + begin, std::copy(sorted_ + begin, sorted_ + end, spare_ + begin), comes_first);
      for (std::int64_t i = begin; i < std::min(end, count); ++i) positions[i] = spare_[i].position;
    }
  }

  std::int64_t length_, parts_;
  Scratch<KeyedPosition> entries_;
  Scratch<Counts> places_;  // For each part, where its next element with each byte goes.
  KeyedPosition* sorted_ = entries_.data();
  KeyedPosition* spare_ = entries_.data() + length_;
};

bool suits_sort_by_keys(std::int64_t length, std::int64_t count) {
  if (8 * count < length || count < 4) return false;
  return length <= most_ranked_keys() || (count > 16 && length >= 28 && length <= UINT32_MAX);
}

template <class T>
void sort_by_keys(const T* row, std::int64_t length, bool descending, std::int64_t count, std::int64_t* positions) {
  const std::uint64_t flipped = descending ? UINT64_MAX : 0;
  const auto key_at = [row, flipped](std::int64_t i) { return sort_key_of(row[i]) ^ flipped; };
  if (length <= most_ranked_keys()) {
    sort_by_ranks(key_at, length, count, positions);
  } else {
    RadixSort(length).run(key_at, count, positions);
  }
}

template void sort_by_keys(const float*, std::int64_t, bool, std::int64_t, std::int64_t*);
template void sort_by_keys(const double*, std::int64_t, bool, std::int64_t, std::int64_t*);
template void sort_by_keys(const std::int64_t*, std::int64_t, bool, std::int64_t, std::int64_t*);
template void sort_by_keys(const bool*, std::int64_t, bool, std::int64_t, std::int64_t*);

}  // namespace pullback::kernels
