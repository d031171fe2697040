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
  total,
  reciprocal,  ///< One over a total.
  formula,     ///< Only by its op, from the whole batch's values of its inputs.
};

/// Whether the op is linear in its inputs that are not `constant`, taken together.
bool is_linear_in_the_rest(const Node& node, const Node& first, std::span<const Combination> inputs) {
  const std::string_view name = node.op->name;
  const auto varying = std::ssize(inputs) - std::ranges::count(inputs, Combination::constant);
  const bool only_first_varies = varying == 1 && inputs[0] != Combination::constant;
  if (name == "add" || name == "subtract" || name == "negate" || node.op->kind == OpKind::joining) return true;
  if (name == "multiply" || node.op->kind == OpKind::bilinear) return varying == 1;
  if (name == "divide" || node.op->kind == OpKind::linear) return only_first_varies;
  const bool is_conversion = inputs.size() == 1 && is_float(node.dtype) && node.dtype != first.dtype;
  return is_conversion;
}

Combination combination_of_leaf(TailSource source, Growth growth) {
  if (growth == Growth::proportional) return Combination::total;
  if (growth == Growth::reciprocal) return Combination::reciprocal;
  return source == TailSource::constant ? Combination::constant : Combination::mean;
}

Combination combination_of_op(const Node& node, const Node& first, std::span<const Combination> inputs) {
  const auto has = [&](Combination wanted) { return std::ranges::count(inputs, wanted) > 0; };
  if (has(Combination::formula) || has(Combination::reciprocal)) return Combination::formula;
  if (!is_linear_in_the_rest(node, first, inputs)) return Combination::formula;
  if (!has(Combination::total)) return Combination::mean;
  const bool adds = node.op->name == "add" || node.op->name == "subtract" || node.op->kind == OpKind::joining;
  const bool has_others = has(Combination::mean) || (adds && has(Combination::constant));
  return has_others ? Combination::formula : Combination::total;
}

PoolVector<Combination> combinations_of(const Tail& tail, std::span<const Growth> growth) {
  PoolVector<Combination> all;
  PoolVector<Combination> inputs;
  for (std::size_t i = 0; i < tail.size(); ++i) {
    if (tail[i].source != TailSource::op) {
      all.push_back(combination_of_leaf(tail[i].source, growth[i]));
      continue;
    }
    inputs.clear();
    for (const std::uint32_t input : tail[i].inputs) inputs.push_back(all[input]);
    all.push_back(combination_of_op(node_of(tail[i].value), node_of(tail[tail[i].inputs[0]].value), inputs));
  }
  return all;
}

}  // namespace

LossFormula::LossFormula(const Tail& tail, std::span<const Growth> growth) {
  const PoolVector<Combination> combinations = combinations_of(tail, growth);
  const auto is_step = [&](std::size_t i) { return combinations[i] == Combination::formula; };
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
    if (combinations[i] == Combination::total) term.joining = Joining::added;
    if (combinations[i] == Combination::reciprocal) term.joining = Joining::reciprocals_added;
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
  const double share = static_cast<double>(rows) / static_cast<double>(all_rows);
  if (terms_[term].joining == Joining::by_rows) return share;
  // K / all_rows is the sum over the parts of (K / rows) · share².
  if (terms_[term].joining == Joining::reciprocals_added) return share * share;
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
