// A symmetric matrix with a positive diagonal is tried as a definite one, and any other is factorised with pivots.
// Either way its rows and columns are first scaled by powers of two, which round nothing. The scaled matrix's condition
// is then estimated, since its factors alone do not show that it is singular.
#include "kernels/sparse/sparse_system.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "text/numbers.hpp"

namespace pullback::kernels {
namespace {

/// Calls `visit(row, column, entry)` in the order of storage.
template <class Visit>
void for_each_entry(const SquarePattern& pattern, const Visit& visit) {
  for (std::size_t row = 0; row < pattern.size(); ++row) {
    const auto end = static_cast<std::size_t>(pattern.starts[row + 1]);
    for (auto entry = static_cast<std::size_t>(pattern.starts[row]); entry < end; ++entry)
      visit(row, static_cast<std::size_t>(pattern.columns[entry]), entry);
  }
}

/// The power of two that brings a size near 1, or its root.
double scale_for(double size, int root = 1) { return std::ldexp(1.0, -std::max(std::ilogb(size), -1022) / root); }

double length_of(const std::vector<double>& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}

void normalise(std::vector<double>& x) {
  const double factor = 1 / length_of(x);
  for (double& element : x) element *= factor;
}

}  // namespace

// The entries of a column are met in the order of their rows, which is that of the entries in the mirrored row.
AnalysedPattern::AnalysedPattern(SquarePattern given) : pattern(std::move(given)), mirrors_(pattern.columns.size()) {
  std::vector<int> next = pattern.starts;
  bool has_mirrors = true;
  for_each_entry(pattern, [&](std::size_t row, std::size_t column, std::size_t entry) {
    const int mirror = next[column]++;
    mirrors_[entry] = mirror;
    has_mirrors = has_mirrors && mirror < pattern.starts[column + 1] &&
                  pattern.columns[static_cast<std::size_t>(mirror)] == static_cast<int>(row);
  });
  if (!has_mirrors) mirrors_ = std::vector<int>();
}

bool AnalysedPattern::is_symmetric(std::span<const double> values) const {
  const auto value_at = [&](int entry) { return values[static_cast<std::size_t>(entry)]; };
  return std::ranges::equal(values, mirrors_, {}, {}, value_at);
}

const std::vector<int>& AnalysedPattern::order() const {
  std::call_once(has_order_, [&] { order_ = fill_reducing_order(pattern); });
  return order_;
}

SparseSystem::SparseSystem(const AnalysedPattern& analysed, std::span<const double> values) {
  for_each_entry(analysed.pattern, [&](std::size_t row, std::size_t column, std::size_t entry) {
    if (std::isfinite(values[entry]) || !plain_fault_.empty()) return;
    plain_fault_ =
        "holds " + detail::to_text(values[entry]) + " at [" + std::to_string(row) + ", " + std::to_string(column) + "]";
  });
  if (plain_fault_.empty() && !factorise_if_definite(analysed, values)) factorise_with_pivots(analysed.pattern, values);
}

bool SparseSystem::factorise_if_definite(const AnalysedPattern& analysed, std::span<const double> values) {
  if (!analysed.is_symmetric(values)) return false;
  row_scales_.assign(analysed.pattern.size(), 0);
  for_each_entry(analysed.pattern, [&](std::size_t row, std::size_t column, std::size_t entry) {
    if (row == column && values[entry] > 0) row_scales_[row] = scale_for(values[entry], 2);
  });
  if (std::ranges::count(row_scales_, 0) > 0) return false;
  column_scales_ = row_scales_;
  const std::vector<double> balanced = scaled(analysed.pattern, values);
  factors_ = factorise_sparse_definite(analysed.pattern, balanced, analysed.order());
  if (factors_ != nullptr) estimate_condition(analysed.pattern, balanced);
  return factors_ != nullptr;
}

void SparseSystem::factorise_with_pivots(const SquarePattern& pattern, std::span<const double> values) {
  // Turns the largest element of each line into its scale.
  const auto has_scales = [&](std::vector<double>& largest, const char* line) {
    const auto empty = std::ranges::find(largest, 0);
    if (empty != largest.end()) {
      plain_fault_ =
          std::string("is singular: ") + line + std::to_string(empty - largest.begin()) + " holds only zeros";
      return false;
    }
    for (double& size : largest) size = scale_for(size);
    return true;
  };
  row_scales_.assign(pattern.size(), 0);
  for_each_entry(pattern, [&](std::size_t row, std::size_t /*column*/, std::size_t entry) {
    row_scales_[row] = std::max(row_scales_[row], std::abs(values[entry]));
  });
  if (!has_scales(row_scales_, "row ")) return;
  column_scales_.assign(pattern.size(), 0);
  for_each_entry(pattern, [&](std::size_t row, std::size_t column, std::size_t entry) {
    column_scales_[column] = std::max(column_scales_[column], std::abs(values[entry] * row_scales_[row]));
  });
  if (!has_scales(column_scales_, "column ")) return;

  const std::vector<double> balanced = scaled(pattern, values);
  factors_ = factorise_sparse_pivoted(pattern, balanced);
  if (factors_ != nullptr) estimate_condition(pattern, balanced);
}

std::vector<double> SparseSystem::scaled(const SquarePattern& pattern, std::span<const double> values) const {
  std::vector<double> balanced(values.size());
  for_each_entry(pattern, [&](std::size_t row, std::size_t column, std::size_t entry) {
    balanced[entry] = values[entry] * row_scales_[row] * column_scales_[column];
  });
  return balanced;
}

// Rounding gives a singular matrix small pivots, and not zeros. One step of inverse iteration turns any vector towards
// the direction that the matrix reaches least. A system with that right side then shows how large the inverse is. If
// the factors' own rounding has hidden a singular matrix, that system has no solution, and so its residual is large.
void SparseSystem::estimate_condition(const SquarePattern& pattern, std::span<const double> scaled_values) {
  std::vector<double> side(pattern.size());
  std::uint64_t state = 1;
  for (double& element : side) {
    state = state * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator.
    element = static_cast<double>(state >> 11U) * 0x1p-53 - 0.5;
  }
  factors_->solve(side, true);
  normalise(side);
  std::vector<double> x = side;
  factors_->solve(x, false);
  std::vector<double>& residual = side;
  for_each_entry(pattern, [&](std::size_t row, std::size_t column, std::size_t entry) {
    residual[row] -= scaled_values[entry] * x[column];
  });
  condition_ = length_of(residual) < 0.125 ? length_of(x) : HUGE_VAL;
}

std::string SparseSystem::fault(bool is_single) const {
  if (!plain_fault_.empty()) return plain_fault_;
  if (factors_ == nullptr || !(condition_ < 0x1p50)) return "is singular to working precision";
  if (is_single && condition_ > 0x1p22) return "is singular to the precision of f32. If it is regular, use f64";
  return {};
}

void SparseSystem::solve(std::span<double> b, bool is_transposed) const {
  const std::vector<double>& before = is_transposed ? column_scales_ : row_scales_;
  const std::vector<double>& after = is_transposed ? row_scales_ : column_scales_;
  for (std::size_t i = 0; i < b.size(); ++i) b[i] *= before[i];
  factors_->solve(b, is_transposed);
  for (std::size_t i = 0; i < b.size(); ++i) b[i] *= after[i];
}

std::size_t SparseSystem::bytes() const {
  return (factors_ != nullptr ? factors_->bytes() : 0) + 2 * sizeof(double) * row_scales_.size();
}

}  // namespace pullback::kernels
