// Holds hand-derived gradients against the engine's, and names the usual slips.
#include <set>

#include "core/failure.hpp"
#include "core/layout.hpp"
#include "core/option_checks.hpp"
#include "inspect/elements.hpp"
#include "program/program.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The element where two tensors of one size differ most. NaN differs from everything.
struct LargestDifference {
  LargestDifference(const Tensor& actual, const Tensor& expected) {
    const std::vector<double> left = actual.to_vector<double>(), right = expected.to_vector<double>();
    scale = scale_of(right);
    for (std::size_t i = 0; i < left.size(); ++i) {
      double apart = left[i] == right[i] ? 0 : std::abs(left[i] - right[i]);
      if (std::isnan(apart)) apart = HUGE_VAL;
      if (i > 0 && apart <= size) continue;
      size = apart;
      index = index_in(expected.shape(), i);
      values = {left[i], right[i]};
    }
  }

  double size = 0;
  double scale = 0;
  Shape index;
  std::array<double, 2> values{};
};

class Comparison {
 public:
  Comparison(Tensor engine, double tolerance, const std::set<std::int64_t>& batch_sizes)
      : engine_(std::move(engine)), tolerance_(tolerance), batch_sizes_(batch_sizes) {}

  bool matches(const Tensor& hand) const {
    if (hand.shape() != engine_.shape()) return false;
    const LargestDifference gap(hand, engine_);
    return gap.size <= tolerance_ * gap.scale;
  }

  /// What is wrong with `hand`, or nothing if that cannot be told.
  std::string slip(const Tensor& hand) const {
    if (const auto factor = factor_slip(hand)) return *factor;
    if (const auto factor = hand.rank() < 2 ? std::nullopt : factor_slip(transpose(hand)))
      return joined("transposed", *factor);
    if (hand.shape() == engine_.shape()) return "";
    std::string wrong = sentence("wrong shape: ", hand.shape(), ", not ", engine_.shape());
    if (hand.size() == engine_.size()) return joined(wrong, factor_slip(reshape(hand, engine_.shape())).value_or(""));
    if (!broadcasts_to(engine_.shape(), hand.shape())) return wrong;
    const auto factor = factor_slip(sum_to(hand, engine_.shape()));
    return factor ? joined(wrong + "; the sum over the batch is missing", *factor) : wrong;
  }

 private:
  static std::string joined(const std::string& a, const std::string& b) {
    return a.empty() || b.empty() ? a + b : a + "; " + b;
  }

  /// Set if `hand` is a multiple of the engine's gradient, and empty if the multiple is 1.
  std::optional<std::string> factor_slip(const Tensor& hand) const {
    if (hand.shape() != engine_.shape()) return std::nullopt;
    const double factor = (sum(hand * engine_) / sum(square(engine_))).item();
    if (!std::isnormal(factor) || !matches(hand / factor)) return std::nullopt;
    const bool larger = std::abs(factor) > 1;
    const double times = larger ? std::abs(factor) : 1 / std::abs(factor);
    const double whole = std::round(times);
    const bool is_whole = times < 1e9 && std::abs(times - whole) <= 2 * tolerance_ * times;
    if (!is_whole && engine_.size() == 1) return std::nullopt;  // Any one number is a multiple of any other.
    const std::string sign = factor < 0 ? "opposite sign" : "";
    if (is_whole && whole == 1) return sign;
    return joined(
        sign,
        sentence(larger ? "too large" : "too small", " by a factor of ", is_whole ? to_text(whole) : to_text(times, 6),
                 is_whole && batch_sizes_.contains(static_cast<std::int64_t>(whole)) ? ", the batch size" : ""));
  }

  Tensor engine_;
  double tolerance_;

  const std::set<std::int64_t>& batch_sizes_;
};

/// The first extents of the data under `loss`.
std::set<std::int64_t> batch_sizes_under(const Tensor& loss) {
  const Program program = Program::capture(loss);
  std::set<std::int64_t> sizes;
  for (Program::Id id = 0; id < program.size(); ++id) {
    const Node& node = program.node(id);
    if (!node.tracked && node.identity() == 0 && node.rank() > 0) sizes.insert(node.extent(0));
  }
  return sizes;
}

}  // namespace

GradientReport compare_gradients(const Tensor& loss, const std::vector<HandGradient>& by_hand,
                                 const CompareOptions& options) {
  if (by_hand.empty()) fail("compare_gradients", "there is nothing to compare");
  if (options.rate && !std::isnormal(*options.rate))
    fail("compare_gradients", "the rate must be finite and not 0, but is ", *options.rate);
  check_not_negative("compare_gradients", "tolerance", options.tolerance.value_or(0));
  const NoGrad no_grad;
  std::vector<Tensor> targets;
  bool single = node_of(loss, "compare_gradients").dtype == f32;
  for (const HandGradient& pair : by_hand) {
    targets.push_back(pair.of);
    single = single || widened(pair.of.dtype()) == f32 || widened(pair.value.dtype()) == f32;
  }
  std::vector<Tensor> engine = grad(loss, targets);
  double largest = 0;
  for (Tensor& gradient : engine) {
    gradient = gradient.to(f64) * (options.rate ? -*options.rate : 1);
    largest = std::max(largest, scale_of(gradient.to_vector<double>()));
  }

  const std::set<std::int64_t> batch_sizes = batch_sizes_under(loss);
  GradientReport report{{}, "by hand"};
  for (std::size_t i = 0; i < by_hand.size(); ++i) {
    const Comparison comparison(engine[i], options.tolerance.value_or(single ? 1e-4 : 1e-9), batch_sizes);
    const Tensor hand = by_hand[i].value.to(f64);
    GradientReport::Entry entry{.name = name_in_report(by_hand[i].of, i), .engine = NAN, .reference = NAN};
    if (hand.size() == engine[i].size()) {
      const LargestDifference gap(hand, engine[i]);
      entry = {.name = entry.name, .worst = gap.index, .engine = gap.values[1], .reference = gap.values[0]};
    }
    if (!comparison.matches(hand)) {
      entry.verdict = Verdict::fail;
      entry.note = comparison.slip(hand);
      // A gradient that is 0 but for rounding has no scale of its own. It looks just like a tiny one that is wrong.
      if (const double rounding = largest * (single ? 0x1p-20 : 0x1p-48);
          entry.note.empty() && LargestDifference(hand, engine[i]).size <= rounding) {
        entry.note = "tiny beside the largest gradient: if it should be 0, this is only rounding";
      }
    }
    report.entries.push_back(entry);
  }
  return report;
}

std::optional<std::string> describe_difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) return sentence("the shape is ", actual.shape(), ", not ", expected.shape());
  const LargestDifference gap(actual, expected);
  if (gap.size <= tolerance * gap.scale) return std::nullopt;
  return sentence("element ", gap.index, " is ", gap.values[0], ", not ", gap.values[1]);
}

}  // namespace pullback
