#include <pullback/pullback.hpp>
#include <pullback/real/known_factors.hpp>

#include "ops/linalg/decompositions.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/support/selected_zeros.hpp"

namespace pullback::real::inner {
namespace {

/// The same values, which are in order. Where two are equal, only a function that treats them alike has a derivative.
Tensor with_corners_marked(const Tensor& values, bool has_corner_at_zero) {
  const Tensor known = values.detach();
  const Tensor rounding = 0x1p-48 * static_cast<double>(values.size()) * max(abs(known));
  const Tensor are_equal = abs(known - unsqueeze(known, 1)) <= rounding;
  const Tensor is_at_corner = has_corner_at_zero ? known <= rounding : zeros({}, boolean);
  if (sum(are_equal).item() == static_cast<double>(values.size()) && any(is_at_corner).item() == 0) return values;
  const auto rule = [=](const Tensor& g, const std::vector<Tensor>& /*x*/, const Tensor& /*y*/) {
    const Tensor given = detail::with_plain_zeros(g.detach());
    const Tensor least = 0x1p-24 * max(abs(given));
    const Tensor are_told_apart = any(are_equal & (abs(given - unsqueeze(given, 1)) > least), 0);
    return std::vector{where(are_told_apart | (is_at_corner & (abs(given) > least)), NAN, g)};
  };
  return custom_vjp([](const Tensor& x) { return x; }, rule)(values);
}

// For x = A⁻¹ b: ∂b = A⁻ᵀ g, and ∂A = −∂b xᵀ.
class SolutionCallee final : public Callee {
 public:
  SolutionCallee(std::shared_ptr<const LinearSystem> system, std::vector<double> solution, bool is_transposed)
      : system_(std::move(system)),
        is_transposed_(is_transposed),
        rows_(is_transposed ? system_->columns : system_->rows),
        columns_(is_transposed ? system_->rows : system_->columns) {
    values = std::move(solution);
  }

  void pull(std::span<const double> of_y, std::span<double> of_x) const override {
    const std::span of_sides = of_x.subspan(rows_.size());
    solve_each(of_y, of_sides, !is_transposed_);
    for_each_term([&](std::size_t entry, std::size_t row, std::size_t column) {
      of_x[entry] += apply<Chain>(of_sides[row], -values[column]);
    });
  }

  void push(std::span<const double> of_x, std::span<double> of_y) const override {
    const std::span of_sides = of_x.subspan(rows_.size());
    std::vector<double> sides(of_sides.begin(), of_sides.end());
    for_each_term([&](std::size_t entry, std::size_t row, std::size_t column) {
      sides[row] += apply<Chain>(of_x[entry], -values[column]);
    });
    solve_each(sides, of_y, is_transposed_);
  }

  std::vector<Traced> traced_pull(std::span<const Traced> x, std::span<const Traced> y,
                                  std::span<const Traced> of_y) const override {
    std::vector<double> multipliers(of_y.size(), -0.0);
    solve_each(numbers_of(of_y), multipliers, !is_transposed_);
    std::vector<Traced> point(x.begin(), x.begin() + std::ssize(rows_));
    point.insert(point.end(), of_y.begin(), of_y.end());
    const std::vector<Traced> of_sides =
        results_of(solution_of(system_, std::move(multipliers), !is_transposed_), std::span<const Traced>(point));
    std::vector<Traced> of_x(rows_.size(), 0);
    for_each_term(
        [&](std::size_t entry, std::size_t row, std::size_t column) { of_x[entry] -= of_sides[row] * y[column]; });
    of_x.insert(of_x.end(), of_sides.begin(), of_sides.end());
    return of_x;
  }

 private:
  /// Calls `visit(entry, row, column)` for each entry and each right side, with places among all the columns.
  void for_each_term(const auto& visit) const {
    for (std::size_t first = 0; first < values.size(); first += system_->order) {
      for (std::size_t entry = 0; entry < rows_.size(); ++entry)
        visit(entry, first + static_cast<std::size_t>(rows_[entry]), first + static_cast<std::size_t>(columns_[entry]));
    }
  }

  /// It leaves alone a column that nothing has reached.
  void solve_each(std::span<const double> sides, std::span<double> solutions, bool is_transposed) const {
    for (std::size_t first = 0; first < sides.size(); first += system_->order) {
      const std::span b = sides.subspan(first, system_->order);
      const std::span x = solutions.subspan(first, system_->order);
      if (std::ranges::all_of(b, is_selected)) continue;
      system_->solve(b, x, is_transposed);
      for (double& element : x) element += 0.0;
    }
  }

  std::shared_ptr<const LinearSystem> system_;
  bool is_transposed_;
  std::span<const std::int32_t> rows_, columns_;
};

}  // namespace

Eigensystem with_rule_of_eigh(const Tensor& a, const Eigensystem& known) {
  const auto [values, vectors] = detail::eigh_given(a, known);
  return {with_corners_marked(values, false), vectors};
}

Svd with_rule_of_svd(const Tensor& a, const Svd& known) {
  const auto [u, s, vh] = detail::svd_given(a, known);
  return {u, with_corners_marked(s, true), vh};
}

Tensor from_lower_triangle(const Tensor& a) {
  const std::int64_t n = a.shape()[-1];
  return where(detail::row_numbers(n) >= arange(n), a, transpose(a));
}

CalleePtr solution_of(std::shared_ptr<const LinearSystem> system, std::vector<double> solution, bool is_transposed) {
  return std::make_shared<const SolutionCallee>(std::move(system), std::move(solution), is_transposed);
}

}  // namespace pullback::real::inner
