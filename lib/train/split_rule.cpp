#include "train/split_rule.hpp"

#include <cmath>
#include <deque>
#include <pullback/creation.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/cell.hpp"

namespace pullback::detail {
namespace {

/// One call of the loss function on chosen rows.
struct TrialCall {
  explicit TrialCall(std::span<const Tensor> batch) : rows(batch[0].shape()[0]), log(batch) {}

  std::int64_t rows;
  RowLog log;
  Tail tail;
  std::uint32_t entry = RowLog::no_entry;  ///< The loss's.
  std::uint64_t after_reading = 0;
  std::uint64_t early_numbers = 0;

  double loss() const { return tail.back().value.item(); }
};

bool is_close(double a, double b, double tolerance) {
  return a == b || std::abs(a - b) <= tolerance * std::min(std::abs(a), std::abs(b));
}

double tolerance_for(const Node& constant) {
  if (constant.dtype == f64 || !is_float(constant.dtype)) return 1e-11;
  return constant.literal ? 1e-6 : 1e-4;
}

/// A value from no row, such as a penalty, that is 0 for now. It fits any growth. A C++ number is not one, since the
/// loss has another form once that is not 0.
bool is_blank_constant(const TailValue& value) {
  if (value.source != TailValue::Source::constant || node_of(value.value).literal) return false;
  return std::ranges::all_of(value.value.to_vector<double>(), [](double element) { return element == 0; });
}

/// What a value for `rows` becomes for `other_rows`.
double grown(double value, Growth growth, std::int64_t rows, std::int64_t other_rows) {
  const double ratio = static_cast<double>(other_rows) / static_cast<double>(rows);
  if (growth == Growth::proportional) return value * ratio;
  return growth == Growth::reciprocal ? value / ratio : value;
}

/// The calls on one choice of rows, and what follows from them.
class SplitTrial {
 public:
  SplitTrial(const LossOnTrial& loss, const Sighting& seen, bool builds_graphs)
      : loss_(loss), seen_(seen), builds_graphs_(builds_graphs) {}

  /// Calls the function on two parts and on both together. False if it refuses one of those.
  bool call_on_parts(std::int64_t first, std::int64_t second, std::int64_t attempt) {
    fetch(first + second, attempt);
    if (!call_on({{0, first}}) || !call_on({{first, second}})) return false;
    // The second part goes inside the first, so that most rows get other neighbours. Whole batches stay as they are,
    // since a function that needs those may pair their rows.
    const bool was_taken = first == loss_.batch_size && second == first
                               ? call_on({{0, first + second}})
                               : call_on({{0, 1}, {first + 1, second - 1}, {1, first - 1}, {first, 1}});
    if (!was_taken) return false;
    left_ = {&calls_[0].log, &calls_[1].log};
    right_ = {&calls_[2].log};
    // A count that is read and clamped can be the same for all three.
    if (calls_[2].after_reading != 0) trusts_reads_ = call_on({{0, first + second}, {0, first + second}});
    return true;
  }

  /// For a function that takes only one size: on two batches, and on the same with their second halves exchanged.
  bool call_on_exchanged_halves(std::int64_t attempt) {
    const std::int64_t size = loss_.batch_size;
    const std::int64_t half = size / 2;
    fetch(2 * size, attempt);
    if (!call_on({{0, size}}) || !call_on({{size, size}})) return false;
    if (!call_on({{0, half}, {size + half, size - half}}) || !call_on({{size, half}, {half, size - half}}))
      return false;
    left_ = {&calls_[0].log, &calls_[1].log};
    right_ = {&calls_[2].log, &calls_[3].log};
    return true;
  }

  bool has_blank_sum() const { return calls_[2].log.has_blank_sum(); }
  bool has_differentiated() const { return calls_[0].log.has_differentiated(); }

  /// Whether the function looks only at the first row, as `model(x[0])` does.
  bool ignores_later_rows() const {
    if (calls_[0].loss() != calls_[2].loss()) return false;
    const RowLog::Entry* const mixing = have_same_ops() ? mixing_op() : nullptr;
    return (mixing != nullptr && mixing->is_view) || calls_[0].log.has_same_sizes(calls_[2].log);
  }

  SplitRule rule() const {
    SplitRule rule{.memory = calls_[2].log.memory_use(calls_[2].rows, calls_[0].log, calls_[0].rows),
                   .takes_derivatives = builds_graphs_};
    rule.reason = obstacle();
    if (!rule.reason.empty()) return rule;
    const Tail& tail = calls_[0].tail;
    for (std::size_t i = 0; i < tail.size(); ++i) {
      const std::optional<Growth> growth = growth_of(i);
      if (!growth) {
        rule.reason = "it uses a value that changes from call to call, and is not in proportion to the rows";
        return rule;
      }
      rule.growth.push_back(*growth);
    }
    const bool is_mean = LossFormula(tail, rule.growth).is_mean();
    rule.tail = digest_of(tail);
    // The ops of a jitted call may have been simplified, but a mean needs none of them.
    if (!(is_mean && seen_.has_jitted_call) && !explains_sighting(rule)) {
      rule.reason = "the function builds it in another way for some rows, or for some numbers of rows";
      rule.is_lasting = false;
      return rule;
    }
    rule.way = is_mean ? SplitRule::Way::mean : SplitRule::Way::formula;
    rule.after_reading = calls_[0].after_reading;
    return rule;
  }

 private:
  struct RowRange {
    std::int64_t first;
    std::int64_t rows;
  };

  /// Rows from all over the dataset, since neighbours are often alike.
  void fetch(std::int64_t count, std::int64_t attempt) {
    const std::int64_t size = loss_.data.size();
    const std::int64_t stride = std::max<std::int64_t>(size / count, 1);
    std::vector<std::int64_t> positions;
    for (std::int64_t i = 0; i < count; ++i) positions.push_back((i * stride + attempt * (stride / 4 + 1)) % size);
    rows_ = loss_.data.rows(tensor(positions));
  }

  bool call_on(std::initializer_list<RowRange> runs) {
    std::vector<Tensor> batch;
    for (const Tensor& all : rows_) {
      std::vector<Tensor> pieces;
      for (const RowRange& run : runs) {
        if (run.rows > 0) pieces.push_back(narrow(all, 0, run.first, run.rows));
      }
      batch.push_back(pieces.size() == 1 ? pieces[0] : concat(pieces, 0));
    }
    TrialCall& call = calls_.emplace_back(batch);
    try {
      Transaction undone;
      undone.note(loss_.generators);
      const ModeGuard tracking(modes.tracking, builds_graphs_);
      const ModeGuard noiseless(modes.is_noiseless, true);
      const ModeGuard<Recorder*> logging(modes.recorder, &call.log);
      LossWatcher watcher(batch, &call.log);
      const Tensor loss = loss_.call(batch);
      call.entry = watcher.entry_of(loss);
      call.after_reading = watcher.after_reading();
      call.tail = watcher.tail_of(loss);
      call.early_numbers = watcher.early_numbers();
      return true;
    } catch (const std::exception&) {
      calls_.pop_back();
      return false;
    }
  }

  bool have_same_ops() const {
    const TrialCall& first = calls_[0];
    return std::ranges::all_of(
        calls_, [&](const TrialCall& call) { return call.log.has_same_ops(first.log) && call.entry == first.entry; });
  }

  const RowLog::Entry* mixing_op() const { return RowLog::mixing_op(left_, right_, calls_[0].entry); }

  /// Why the parts cannot be joined, or nothing.
  std::string obstacle() const {
    const TrialCall& first = calls_[0];
    const auto reads_alike = [&](const TrialCall& call) { return call.after_reading == first.after_reading; };
    const bool is_unproven = first.after_reading != 0 && (!trusts_reads_ || has_blank_sum());
    if (is_unproven || !std::ranges::all_of(calls_, reads_alike))
      return "it depends on elements of the batch that the function reads in C++";
    if (!have_same_ops()) return "the function applies other ops to other numbers of rows";
    if (const RowLog::Entry* const mixing = mixing_op()) return sentence("its op ", mixing->op, " mixes the rows");
    const auto ends_alike = [&](const TrialCall& call) { return digest_of(call.tail) == digest_of(first.tail); };
    const bool has_unknown = std::ranges::count(first.tail, TailValue::Source::unknown, &TailValue::source) > 0;
    if (has_unknown || !std::ranges::all_of(calls_, ends_alike))
      return "it is not a formula of sums and means over the rows";
    const auto has_same_numbers = [&](const TrialCall& call) { return call.early_numbers == first.early_numbers; };
    const bool has_blank = has_blank_sum() || std::ranges::any_of(first.tail, is_blank_constant);
    if (has_blank && !std::ranges::all_of(calls_, has_same_numbers))
      return "it uses the number of rows, and has a term that was 0 on the rows that were tried";
    return "";
  }

  std::optional<Growth> growth_of(std::size_t i) const {
    const TailValue& first = calls_[0].tail[i];
    const bool is_sum = first.source == TailValue::Source::sum || first.source == TailValue::Source::loss_total;
    if (is_sum) return Growth::proportional;
    if (first.source != TailValue::Source::constant) return Growth::none;
    const std::vector<double> elements = first.value.to_vector<double>();
    const double tolerance = tolerance_for(node_of(first.value));
    for (const Growth growth : {Growth::none, Growth::proportional, Growth::reciprocal}) {
      const auto fits = [&](const TrialCall& call) {
        return std::ranges::equal(elements, call.tail[i].value.to_vector<double>(), [&](double own, double other) {
          return is_close(grown(own, growth, calls_[0].rows, call.rows), other, tolerance);
        });
      };
      if (std::ranges::all_of(calls_, fits)) return growth;
    }
    return std::nullopt;
  }

  /// Whether the part that was seen has the tail and the numbers that these few rows predict.
  bool explains_sighting(const SplitRule& rule) const {
    if (seen_.tail != rule.tail) return false;
    for (std::size_t i = 0; i < seen_.numbers.size(); ++i) {
      if (std::isnan(seen_.numbers[i])) continue;
      const Tensor& number = calls_[0].tail[i].value;
      const double expected = grown(number.item(), rule.growth[i], calls_[0].rows, seen_.rows);
      if (!is_close(expected, seen_.numbers[i], tolerance_for(node_of(number)))) return false;
    }
    return true;
  }

  const LossOnTrial& loss_;
  const Sighting& seen_;
  bool builds_graphs_;
  bool trusts_reads_ = true;
  std::vector<Tensor> rows_;
  std::deque<TrialCall> calls_;  ///< The third has the most rows of those that are compared.
  std::vector<const RowLog*> left_;
  std::vector<const RowLog*> right_;
};

/// The rule for a function of one sample. The batch's loss is the mean of its samples', but tokens are still counted.
SplitRule rule_for_samples(const Sighting& seen) {
  SplitRule rule{.way = seen.token_means > 0 ? SplitRule::Way::formula : SplitRule::Way::mean,
                 .tail = seen.tail,
                 .is_for_samples = true};
  for (const TailValue::Source source : seen.sources)
    rule.growth.push_back(source == TailValue::Source::loss_total ? Growth::proportional : Growth::none);
  return rule;
}

/// The rule from the calls that `make_calls` makes, or nothing if the function refuses them.
template <class MakeCalls>
std::optional<SplitRule> rule_from(const LossOnTrial& loss, const Sighting& seen, const MakeCalls& make_calls) {
  constexpr std::int64_t most_attempts = 4;
  bool builds_graphs = false;  // They take memory, so only a function that differentiates gets them.
  for (std::int64_t attempt = 0;;) {
    SplitTrial trial(loss, seen, builds_graphs);
    const bool was_taken = make_calls(trial, attempt);
    if (!builds_graphs && (!was_taken || trial.has_differentiated())) {
      builds_graphs = true;
      continue;
    }
    if (!was_taken) return std::nullopt;
    if (trial.has_blank_sum() && ++attempt < most_attempts) continue;
    if (loss.batch_size == 1 && trial.ignores_later_rows()) return rule_for_samples(seen);
    return trial.rule();
  }
}

}  // namespace

Sighting::Sighting(LossWatcher& watcher, const Tail& values, std::uint64_t loss_form, std::int64_t part_rows)
    : form(loss_form), rows(part_rows), has_jitted_call(watcher.has_met_jitted_call()), tail(digest_of(values)) {
  const auto is_loss_total = [&](std::uint32_t input) {
    if (values[input].inputs.size() == 1) input = values[input].inputs[0];  // A count is converted to a float.
    return values[input].source == TailValue::Source::loss_total;
  };
  for (const TailValue& value : values) {
    const Node& node = node_of(value.value);
    numbers.push_back(node.literal && node.is(ValueState::ready) ? literal_value(node) : NAN);
    sources.push_back(value.source);
    const bool is_quotient = value.source == TailValue::Source::op && node.op->name == "divide";
    if (is_quotient && std::ranges::all_of(value.inputs, is_loss_total)) ++token_means;
  }
}

SplitRule find_split_rule(const LossOnTrial& loss, const Sighting& seen) {
  const ModeScope plain({.evaluating = seen.is_evaluating, .default_dtype = modes.default_dtype});
  const auto rule_from_parts = [&](std::int64_t first, std::int64_t second) {
    return rule_from(loss, seen, [&](SplitTrial& trial, std::int64_t attempt) {
      return trial.call_on_parts(first, second, attempt);
    });
  };
  // These stay within a small batch. But an op may take a short cut at an extent of 1, so a failure shows nothing.
  if (loss.batch_size == 3 || loss.batch_size == 4) {
    const std::optional<SplitRule> rule = rule_from_parts(1, loss.batch_size - 1);
    if (rule && rule->way != SplitRule::Way::whole_batch) return *rule;
  }
  if (const std::optional<SplitRule> rule = rule_from_parts(2, 3)) return *rule;
  if (loss.batch_size == 1) return rule_for_samples(seen);
  if (const std::optional<SplitRule> rule = rule_from_parts(loss.batch_size, loss.batch_size)) return *rule;

  // At one size, nothing shows whether a number counts the rows. Only means do not depend on that.
  const bool has_only_means = std::ranges::count(seen.sources, TailValue::Source::sum) == 0 &&
                              std::ranges::count(seen.sources, TailValue::Source::loss_total) == 2 * seen.token_means;
  const auto exchange = [](SplitTrial& trial, std::int64_t attempt) { return trial.call_on_exchanged_halves(attempt); };
  if (const std::optional<SplitRule> rule = has_only_means ? rule_from(loss, seen, exchange) : std::nullopt)
    return *rule;
  return {.reason = "it is not a mean, and the function refuses the other sizes of batch that would show what it is",
          .takes_derivatives = true};
}

}  // namespace pullback::detail
