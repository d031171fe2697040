// Chooses where to take finite differences, with the parameters widened to f64 for the while.
#include <set>

#include "core/cell.hpp"
#include "core/failure.hpp"
#include "core/leaf.hpp"
#include "core/option_checks.hpp"
#include "inspect/elements.hpp"
#include "inspect/finite_differences.hpp"
#include "ops/shapes/views.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// Puts the values of parameters back as they were.
class ParameterGuard {
 public:
  explicit ParameterGuard(const Parameters& parameters)
      : parameters_(parameters), own_(parameters.begin(), parameters.end()) {}
  ParameterGuard(const ParameterGuard&) = delete;
  ParameterGuard& operator=(const ParameterGuard&) = delete;
  ~ParameterGuard() {
    for (std::size_t i = 0; i < own_.size(); ++i) put(cell_of(parameters_[i]), own_[i]);
  }

 private:
  const Parameters& parameters_;
  std::vector<Tensor> own_;
};

/// Checks the gradient of a scalar function by one parameter.
class ParameterCheck {
 public:
  ParameterCheck(const std::function<Tensor()>& function, double value, const Parameter& parameter,
                 const Tensor& gradient, const CheckOptions& options, Rng& rng)
      : function_(function),
        value_(value),
        parameter_(parameter),
        centre_(parameter.value().to_vector<double>()),
        gradient_(gradient.to_vector<double>()),
        scale_(scale_of(gradient_)),
        options_(options),
        rng_(rng) {}

  GradientReport::Entry run() {
    const std::size_t size = centre_.size();
    if (size == 0) return worst_;
    signs_ = random_signs();
    measure_rounding();
    if (parameter_.size() <= options_.every_element_up_to) {
      for (std::size_t i = 0; i < size; ++i) note(i, along(i, i + 1));
      return worst_;
    }
    for (int round = 0; round < 3 && worst_.verdict != Verdict::fail; ++round) {
      const std::size_t sample = rng_() % size;
      note(sample, along(sample, sample + 1));
      if (along(0, size).verdict != Verdict::pass) narrow(0, size);
      signs_ = random_signs();
    }
    return worst_;
  }

 private:
  /// Of random sizes too, so that two equal errors cannot cancel.
  std::vector<double> random_signs() const {
    const Tensor uniform = rand({centre_.size()}, rng_, f64) - 0.5;
    return (uniform + where(uniform < 0, -0.75, 0.75)).to_vector<double>();
  }

  /// The weight of element i in a direction that moves elements [begin, end) and has a length of about 1.
  double weight(std::size_t i, std::size_t begin, std::size_t end) const {
    return end - begin == 1 ? 1 : signs_[i] / std::sqrt(static_cast<double>(end - begin));
  }

  double value_at(double distance, std::size_t begin, std::size_t end) const {
    std::vector<double> moved = centre_;
    for (std::size_t i = begin; i < end; ++i) moved[i] += distance * weight(i, begin, end);
    const Tensor own = parameter_;
    parameter_.assign(tensor(moved, own.shape()));
    const double value = function_().item();
    put(cell_of(parameter_), own);
    return value;
  }

  /// Over so short an interval the function is a line, so what bends it is rounding. That may far exceed the result's
  /// own last digit, when large terms cancel.
  void measure_rounding() {
    const double unit = 0x1.357p-42 * std::sqrt(centre_.size()) * std::max(scale_of(centre_), 1e-3);
    std::vector<double> values, bends;
    for (std::size_t k = 0; k < 8; ++k) {
      values.push_back(value_at(unit * static_cast<double>(k + 1), 0, centre_.size()));
      if (k >= 2) bends.push_back(values[k] - 2 * values[k - 1] + values[k - 2]);
    }
    rounding_ = 0x1p-50 * std::abs(value_) + 8 * scale_of(bends);
  }

  Judgement along(std::size_t begin, std::size_t end) const {
    double claimed = 0, squares = 0, size = 1;
    for (std::size_t i = begin; i < end; ++i) {
      claimed += gradient_[i] * weight(i, begin, end);
      squares += std::isfinite(gradient_[i]) ? gradient_[i] * gradient_[i] : 0;
      size = std::max(size, std::abs(centre_[i]));
    }
    const auto count = static_cast<double>(end - begin);
    const double scale = count == 1 ? scale_ : std::max(std::sqrt(squares / count), scale_ / std::sqrt(count));
    return judge({.function = [&](double distance) { return value_at(distance, begin, end); },
                  .value = value_,
                  .claimed = claimed,
                  .scale = scale,
                  .rounding = rounding_,
                  .step = 0x1p-13 * size,
                  .tolerance = options_.tolerance});
  }

  /// Halves a range that did not pass, down to one element.
  void narrow(std::size_t begin, std::size_t end) {
    const std::size_t middle = begin + (end - begin) / 2;
    if (middle == begin) return note(begin, along(begin, end));
    const Verdict first = along(begin, middle).verdict;
    const Verdict second = first == Verdict::fail ? Verdict::pass : along(middle, end).verdict;
    if (first == Verdict::pass && second == Verdict::pass) return;
    if (first >= second) {
      narrow(begin, middle);
    } else {
      narrow(middle, end);
    }
  }

  void note(std::size_t element, const Judgement& found) {
    const double gap = std::abs(found.measured - gradient_[element]);
    if (found.verdict < worst_.verdict ||
        (found.verdict == worst_.verdict && (gap <= worst_gap_ || std::isnan(worst_gap_))))
      return;
    worst_gap_ = gap;
    worst_ = {"", found.verdict, index_in(parameter_.shape(), element), gradient_[element], found.measured};
    if (found.verdict == Verdict::kink)
      worst_.note = sentence("the slope is ", to_text(found.left + 0.0, 4), " to the left and ",
                             to_text(found.right + 0.0, 4), " to the right");
    if (found.hidden_below > 0)
      worst_.note = sentence("rounding in the function hides slopes below ", to_text(found.hidden_below, 2));
    if (std::isnan(gradient_[element])) worst_.note = "find_nan says where the NaN began";
  }

  const std::function<Tensor()>& function_;
  double value_;
  const Parameter& parameter_;
  std::vector<double> centre_, gradient_, signs_;
  double scale_;
  const CheckOptions& options_;
  Rng& rng_;
  double rounding_ = 0;
  GradientReport::Entry worst_;
  double worst_gap_ = -1;
};

/// With 0 for a parameter that `y` does not depend on.
std::vector<Tensor> gradients_or_zeros(const Tensor& y, const Parameters& parameters) {
  Tensor anchored = y;
  for (const Parameter& parameter : parameters) anchored = depend(anchored, parameter);
  return grad(anchored, parameters);
}

/// Weights that are the same on every call, and are never all equal: softmax's outputs have a constant sum.
Tensor projected(const Tensor& y, Rng rng) { return y.size() == 1 ? sum(y) : sum(y * randn(y.shape(), rng, f64)); }

void check_order(const std::function<Tensor()>& function, const Parameters& parameters, const CheckOptions& options,
                 std::string_view suffix, GradientReport& report) {
  const Tensor result = function();
  const double value = result.item(), again = function().item();
  if (!std::isfinite(value) && suffix.empty())
    fail("check_gradients", "the function gives ", value, ". find_nan says where that began");
  if (value != again && !std::isnan(value)) {
    fail("check_gradients", "the function is not repeatable: it gave ", value, " and then ", again,
         ". Make each call draw the same random numbers, or turn dropout off with eval()");
  }
  Rng rng = Rng(options.seed).split(1);
  const auto check_at = [&](const Tensor& y, const std::function<bool(std::size_t)>& is_wanted) {
    const std::vector<Tensor> gradients = gradients_or_zeros(y, parameters);
    std::vector<GradientReport::Entry> entries(parameters.size());
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (is_wanted(i))
        entries[i] = ParameterCheck(function, y.item(), parameters[i], gradients[i], options, rng).run();
      entries[i].name = sentence(name_in_report(parameters[i], i), suffix);
    }
    return entries;
  };
  std::vector<GradientReport::Entry> entries = check_at(result, [](std::size_t) { return true; });

  // Kinks can hide a wrong rule, so what did not pass is checked again a little way off, where there are none.
  const auto is_in_doubt = [&](std::size_t i) { return entries[i].verdict != Verdict::pass; };
  if (std::ranges::count(entries, Verdict::pass, &GradientReport::Entry::verdict) < std::ssize(entries)) {
    const ParameterGuard saved(parameters);
    for (const Parameter& p : parameters) p.assign(p + 1e-3 * (1 + rand(p.shape(), rng, f64)));
    if (const Tensor nearby = function(); std::isfinite(nearby.item())) {
      const std::vector<GradientReport::Entry> off = check_at(nearby, is_in_doubt);
      for (std::size_t i = 0; i < entries.size(); ++i) {
        if (entries[i].verdict == Verdict::kink && off[i].verdict == Verdict::fail) {
          entries[i] = off[i];
          entries[i].note = "found a little way off a kink";
        }
        if (entries[i].verdict == Verdict::fail && off[i].verdict == Verdict::pass)
          entries[i].note = "it is right a little way off, so kinks may cancel here";
      }
    }
  }
  report.entries.insert(report.entries.end(), entries.begin(), entries.end());
}

}  // namespace

GradientReport check_gradients(const std::function<Tensor()>& function, const Parameters& parameters,
                               const CheckOptions& options) {
  check_not_negative("check_gradients", "tolerance", options.tolerance);
  Parameters live;
  std::set<std::uint64_t> seen;
  for (const Parameter& parameter : parameters) {
    if (!parameter.frozen() && seen.insert(node_of(Access::value(parameter)).identity()).second)
      live.push_back(parameter);
  }
  if (live.empty()) fail("check_gradients", "there is no parameter to check: the list is empty, or all are frozen");

  const ModeScope scope({.checking = true, .evaluating = modes.evaluating, .default_dtype = modes.default_dtype});
  const ParameterGuard saved(live);
  for (const Parameter& parameter : live) give_value(Access::member(parameter).part(), parameter.value().to(f64));
  GradientReport report{{}, "differences"};
  const auto scalar_function = [&] { return projected(function().to(f64), Rng(options.seed)); };
  check_order(scalar_function, live, options, "", report);
  if (options.second_order) {
    const auto gradient_function = [&] {
      // Squared, so that even a linear function sends a tracked gradient through every rule.
      const Tensor y = scalar_function();
      Tensor total = scalar(0);
      std::uint64_t place = 2;
      for (const Tensor& gradient : gradients_or_zeros(y + square(y) / 8, live))
        total += projected(gradient, Rng(options.seed).split(place++));
      return total;
    };
    check_order(gradient_function, live, options, " (second order)", report);
  }
  return report;
}

}  // namespace pullback
