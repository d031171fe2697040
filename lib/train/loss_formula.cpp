#include "train/loss_formula.hpp"

#include <pullback/autodiff.hpp>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "autodiff/gradient_table.hpp"

namespace pullback::detail {
namespace {

using TailSource = TailValue::Source;

/// How the whole batch's value follows from those of its parts.
enum class Combination : std::uint8_t {
  constant,
  mean,
  assumed_mean,  ///< Nothing is known of it, but the loss function is meant to return a mean.
  total,
  reciprocal,  ///< One over a total.
  formula,     ///< Only by its op, from the whole batch's values of its inputs.
};

/// Whether the op is linear in its inputs that are not `constant`, taken together.
bool is_linear_in_the_rest(const Node& node, const Node& first, std::span<const Combination> inputs) {
  const std::string_view name = node.op->name;
  const auto varying = std::ssize(inputs) - std::ranges::count(inputs, Combination::constant);
  const bool only_first_varies = varying == 1 && inputs[0] != Combination::constant;
  if (name == "add" || name == "subtract" || name == "negate" || node.op->kind == Kind::joining) return true;
  if (name == "multiply" || node.op->kind == Kind::bilinear) return varying == 1;
  if (name == "divide" || node.op->kind == Kind::linear) return only_first_varies;
  const bool is_conversion = inputs.size() == 1 && is_float(node.dtype) && node.dtype != first.dtype;
  return is_conversion;
}

/// Finds the combination of each value of a tail.
class Combinations {
 public:
  Combinations(const Tail& tail, std::span<const Growth> growth, std::int64_t batch_size)
      : tail_(tail), growth_(growth), batch_size_(batch_size), is_divided_by_total_(numerators()) {
    for (std::size_t i = 0; i < tail.size(); ++i) {
      bool has_total = tail[i].source == TailSource::loss_total;
      for (const std::uint32_t input : tail[i].inputs) has_total = has_total || has_loss_total_[input];
      has_loss_total_.push_back(has_total);
      all.push_back(tail[i].source == TailSource::op ? of_op(i) : of_leaf(i));
    }
  }

  PoolVector<Combination> all;
  bool depend_on_growth = false;
  std::string_view unjoinable_op;  ///< The first that mixes one of the library's totals with an assumed mean.

 private:
  /// Marks what is divided by a sum or a count, as in a masked mean. A sum there is not a mean already.
  PoolVector<bool> numerators() const {
    PoolVector<bool> has_total(tail_.size());
    for (std::size_t i = 0; i < tail_.size(); ++i) {
      const TailSource source = tail_[i].source;
      has_total[i] = source == TailSource::loss_total || growth_of(i) == Growth::doubles ||
                     (source == TailSource::sum && growth_of(i) == Growth::unknown);
      for (const std::uint32_t input : tail_[i].inputs) has_total[i] = has_total[i] || has_total[input];
    }
    PoolVector<bool> is_marked(tail_.size());
    for (std::size_t i = tail_.size(); i-- > 0;) {
      const PoolVector<std::uint32_t>& inputs = tail_[i].inputs;
      if (inputs.empty()) continue;
      const std::string_view name = node_of(tail_[i].value).op->name;
      const auto halves = [&](std::uint32_t input) { return growth_of(input) == Growth::halves; };
      // On single rows, a quotient of two tracked sums is one sample's loss, such as a cosine.
      const bool divides_by_total = name == "divide" && has_total[inputs[0]] && has_total[inputs[1]] &&
                                    (batch_size_ > 1 || !tail_[inputs[1]].value.tracked());
      const bool multiplies_by_share = name == "multiply" && std::ranges::any_of(inputs, halves);
      if (!is_marked[i] && !divides_by_total && !multiplies_by_share) continue;
      for (const std::uint32_t input : inputs) is_marked[input] = true;
    }
    return is_marked;
  }

  Growth growth_of(std::size_t i) const { return growth_.empty() ? Growth::unknown : growth_[i]; }

  Combination of_leaf(std::size_t i) {
    switch (tail_[i].source) {
      case TailSource::constant:
        if (growth_of(i) == Growth::doubles) return Combination::total;
        return growth_of(i) == Growth::halves ? Combination::reciprocal : Combination::constant;
      case TailSource::mean:
        return Combination::mean;
      case TailSource::loss_total:
        return Combination::total;
      case TailSource::sum:
        return of_sum(i);
      case TailSource::op:
      case TailSource::unknown:
        break;
    }
    return Combination::assumed_mean;
  }

  Combination of_sum(std::size_t i) {
    // A function of single rows sums over their features, and that is the sample's loss.
    const bool is_of_one_sample =
        batch_size_ == 1 && std::ranges::count(tail_, TailSource::loss_total, &TailValue::source) == 0;
    if (is_of_one_sample) return is_divided_by_total_[i] ? Combination::total : Combination::assumed_mean;
    depend_on_growth = true;
    if (growth_of(i) == Growth::same) return Combination::mean;
    return growth_of(i) == Growth::doubles || is_divided_by_total_[i] ? Combination::total : Combination::assumed_mean;
  }

  /// Whether a total is divided by a number that makes it a mean: the batch size as it was written, or any number of
  /// which nothing is known. The batch size of 2 is left out, since losses are often halved.
  bool divides_by_rows(std::size_t i) const {
    if (node_of(tail_[i].value).op->name != "divide") return false;
    const std::uint32_t divisor = tail_[i].inputs[1];
    const Node& number = node_of(tail_[divisor].value);
    if (!number.literal || all[divisor] != Combination::constant) return false;
    if (growth_of(divisor) == Growth::unknown) return true;
    return batch_size_ > 2 && literal_value(number) == static_cast<double>(batch_size_);
  }

  Combination of_op(std::size_t i) {
    PoolVector<Combination> inputs;
    for (const std::uint32_t input : tail_[i].inputs) inputs.push_back(all[input]);
    const auto has = [&](Combination wanted) { return std::ranges::count(inputs, wanted) > 0; };
    const Node& node = node_of(tail_[i].value);
    const bool is_linear = is_linear_in_the_rest(node, node_of(tail_[tail_[i].inputs[0]].value), inputs);
    const bool needs_formula = has(Combination::formula) || has(Combination::reciprocal);

    // A C++ number beside a total may be a count, such as that of the rows.
    if (has(Combination::total) && has(Combination::constant)) depend_on_growth = true;
    if (has(Combination::assumed_mean)) {
      if (has_loss_total_[i] && unjoinable_op.empty()) unjoinable_op = node.op->name;
      return is_linear && has(Combination::formula) ? Combination::formula : Combination::assumed_mean;
    }
    if (!is_linear || needs_formula) return Combination::formula;
    if (!has(Combination::total) || divides_by_rows(i)) return Combination::mean;
    const bool adds = node.op->name == "add" || node.op->name == "subtract" || node.op->kind == Kind::joining;
    const bool has_others = has(Combination::mean) || (adds && has(Combination::constant));
    return has_others ? Combination::formula : Combination::total;
  }

  const Tail& tail_;
  std::span<const Growth> growth_;
  std::int64_t batch_size_;
  PoolVector<bool> is_divided_by_total_;
  PoolVector<bool> has_loss_total_;
};

}  // namespace

bool depends_on_growth(const Tail& tail, std::int64_t batch_size) {
  return Combinations(tail, {}, batch_size).depend_on_growth;
}

LossFormula::LossFormula(const Tail& tail, std::span<const Growth> growth, std::int64_t batch_size) {
  const Combinations combinations(tail, growth, batch_size);
  if (!combinations.unjoinable_op.empty()) {
    refuse_split(sentence("it applies ", combinations.unjoinable_op,
                          " to a sum over the batch and a value that is not known to be a sum or a mean"));
  }
  const auto is_step = [&](std::size_t i) { return combinations.all[i] == Combination::formula; };
  PoolVector<bool> is_needed(tail.size());
  is_needed.back() = true;
  for (std::size_t i = tail.size(); i-- > 0;) {
    if (!is_needed[i] || !is_step(i)) continue;
    for (const std::uint32_t input : tail[i].inputs) is_needed[input] = true;
  }

  PoolVector<std::uint32_t> numbers(tail.size());
  for (std::uint32_t i = 0; i < tail.size(); ++i) {
    if (!is_needed[i] || is_step(i)) continue;
    const Node& node = node_of(tail[i].value);
    numbers[i] = static_cast<std::uint32_t>(terms_.size());
    Term& term = terms_.emplace_back(Term{.place = i, .dtype = node.dtype, .is_tracked = node.tracked});
    if (combinations.all[i] == Combination::total) term.joining = Joining::added;
    if (combinations.all[i] == Combination::reciprocal) term.joining = Joining::reciprocals_added;
    mix_into(digest_, static_cast<std::uint64_t>(term.joining) << 1 | (node.tracked ? 1U : 0U));
    mix_into(digest_, static_cast<std::uint64_t>(node.size));
  }
  for (std::size_t i = 0; i < tail.size(); ++i) {
    if (!is_needed[i] || !is_step(i)) continue;
    const Node& node = node_of(tail[i].value);
    numbers[i] = static_cast<std::uint32_t>(terms_.size() + steps_.size());
    Operation& step = steps_.emplace_back(Operation{node.op, node.attributes, node.shape, {}});
    mix_into(digest_, *node.op);
    for (const std::uint32_t input : tail[i].inputs) mix_into(digest_, step.inputs.emplace_back(numbers[input]));
  }
  if (is_mean()) digest_ = 0;
}

PoolVector<Tensor> LossFormula::terms_in(const Tail& tail) const {
  PoolVector<Tensor> values;
  for (const Term& term : terms_) values.push_back(tail[term.place].value);
  return values;
}

std::size_t LossFormula::tracked_terms() const {
  return static_cast<std::size_t>(std::ranges::count(terms_, true, &Term::is_tracked));
}

double LossFormula::weight(std::size_t term, std::int64_t rows, std::int64_t all_rows) const {
  if (terms_[term].joining == Joining::by_rows) return static_cast<double>(rows) / static_cast<double>(all_rows);
  return rows > 0 ? 1 : 0;
}

// Means are multiplied by whole numbers of rows, so that a constant comes back as it was.
void LossFormula::add(PoolVector<Tensor>& totals, std::span<const Tensor> terms, std::int64_t rows) const {
  const NoGrad no_grad;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    Tensor own = rows > 0 ? terms[i].detach().to(f64) : zeros(terms[i].shape(), f64);
    if (rows > 0 && terms_[i].joining == Joining::by_rows) own = own * rows;
    if (rows > 0 && terms_[i].joining == Joining::reciprocals_added) own = 1 / own;
    if (i == totals.size()) {
      totals.push_back(own);
    } else {
      totals[i] = totals[i] + own;
    }
  }
}

PoolVector<Tensor> LossFormula::whole_terms(std::span<const Tensor> totals, std::int64_t all_rows) const {
  PoolVector<Tensor> terms(totals.begin(), totals.end());
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (terms_[i].joining == Joining::by_rows) terms[i] = terms[i] / all_rows;
    if (terms_[i].joining == Joining::reciprocals_added) terms[i] = 1 / terms[i];
    if (!steps_.empty()) terms[i] = terms[i].to(terms_[i].dtype);
  }
  return terms;
}

Tensor LossFormula::applied_to(PoolVector<Tensor> values) const {
  PoolVector<Node*> inputs;
  for (const Operation& step : steps_) {
    inputs.clear();
    for (const std::uint32_t input : step.inputs) inputs.push_back(&node_of(values[input]));
    values.push_back(run(*step.op, inputs, step.attributes, &step.shape));
  }
  return values.back();
}

Tensor LossFormula::value(std::span<const Tensor> totals, std::int64_t all_rows) const {
  return applied_to(whole_terms(totals, all_rows));
}

PoolVector<Tensor> LossFormula::slopes(std::span<const Tensor> totals, std::int64_t all_rows) const {
  PoolVector<Tensor> terms = whole_terms(totals, all_rows);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (terms_[i].is_tracked) terms[i] = variable(terms[i]);
  }
  const Gradients gradients = applied_to(terms).backward();
  PoolVector<Tensor> slopes(terms.size());
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (terms_[i].is_tracked) slopes[i] = GradientTable::find(gradients, node_of(terms[i]));
  }
  return slopes;
}

}  // namespace pullback::detail
