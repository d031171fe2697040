// A running sum of millions of terms would stall, since each term is at last too small to change it.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

namespace pullback::kernels {

/// The terms that a kernel adds one after another in their own dtype.
inline constexpr std::int64_t terms_in_a_chain = 256;

/// Keeps in `f64` what rows of `width` running sums have gathered so far, so that each can start a new chain.
template <class T>
class LongSums {
 public:
  explicit LongSums(std::int64_t width) : width_(static_cast<std::size_t>(width)) {}

  /// Leaves −0 in the row, which adds nothing even to a selected zero.
  void set_aside(T* row) {
    std::vector<double>& totals = totals_.try_emplace(row, width_, -0.0).first->second;
    for (std::size_t i = 0; i < width_; ++i) totals[i] += std::exchange(row[i], -T{0});
  }

  /// Adds to each row all that was set aside from it.
  void finish() {
    for (const auto& [row, totals] : totals_) {
      for (std::size_t i = 0; i < width_; ++i) row[i] = static_cast<T>(totals[i] + row[i]);
    }
    totals_.clear();
  }

 private:
  std::size_t width_;
  std::unordered_map<T*, std::vector<double>> totals_;
};

}  // namespace pullback::kernels
