// The loss and the gradients of a batch that goes through the loss function in parts.
//
// Each part adds to the terms of the loss's formula. If one term is tracked, its gradients are added up on the way, and
// scaled at the end. With more, a first pass finds only the terms, and a second differentiates them with their slopes.
// That costs one more forward pass, where a backward pass for each term would cost a set of gradients for each.
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>
#include <pullback/ops/shapes.hpp>

#include "autodiff/gradient_table.hpp"
#include "train/loss.hpp"

namespace pullback::detail {
namespace {

[[noreturn]] void refuse_unlike_parts() {
  refuse_split("it is not a mean over the rows, and the function makes it in another way for each part");
}

}  // namespace

template <class Compute>
Loss::Gathered Loss::gather(const Batch& batch, const Compute& compute) {
  if (!uses_device || !can_replay()) return compute(batch);
  Gathered gathered;
  const auto on_stand_ins = [&](std::span<const Tensor> given, JitResults& results) {
    gathered = compute(Batch{{given.begin(), given.end()}, batch.rows, batch.all_rows});
    auto take = [&]<class Part>(Part&& part) {
      if constexpr (std::same_as<Part, Tensor&>) results.tensors.push_back(std::exchange(part, {}));
    };
    for_each_part(gathered.totals, take);
    for_each_part(gathered.gradients, take);
  };
  const auto tensors = traced([&] { return on_device_.call(arguments_from(batch), on_stand_ins); });
  if (!tensors) return compute(batch);
  const Tensor* next = tensors->data();
  replace_tensors(gathered.totals, next);
  replace_tensors(gathered.gradients, next);
  return gathered;
}

template <class Body>
void Loss::in_call(std::int64_t rows, const Body& body) {
  const Scope scope(*this, team(), rows);
  if (!options_.compile) return body();
  Recording recording(plans_);
  body();
  recording.finish();
}

// Every member of a team makes as many calls, since a layer may meet the others in each.
PoolVector<Batch> Loss::parts_of(const Batch& batch) const {
  const std::int64_t calls = kernels::divide_up(batch.all_rows, batch_size());
  if (calls == 1) return {batch};
  const std::int64_t size = team() == nullptr ? batch_size() : kernels::divide_up(batch.rows, calls);
  PoolVector<Batch> parts;
  for (std::int64_t first = 0; std::ssize(parts) < calls; first += size) {
    const std::int64_t rows = std::clamp<std::int64_t>(batch.rows - first, 0, size);
    Batch& part = parts.emplace_back(Batch{.tensors = {}, .rows = rows, .all_rows = batch.all_rows});
    for (const Tensor& tensor : batch.tensors)
      part.tensors.push_back(rows == 0 ? narrow(tensor, 0, 0, 1) : narrow(tensor, 0, first, rows));
  }
  return parts;
}

std::optional<std::pair<Sighting, Sighting>> Loss::sightings_on(Batch batch, TailForm form) {
  const auto sighting = [&] {
    Transaction undone;
    undone.note(generators());
    const Scope scope(*this, nullptr, batch.rows);
    Sighting seen;
    LossWatcher watcher(batch.tensors, mean_calls_);
    watcher.gather_into(seen.scaling);
    seen.tail = watcher.tail_of(call(batch));
    return seen;
  };
  try {
    Sighting once = sighting();
    if (form_of(once.tail).ops != form.ops) return std::nullopt;
    for (Tensor& tensor : batch.tensors) tensor = concat({tensor, tensor}, 0);
    batch.rows = batch.all_rows = 2 * batch.rows;
    Sighting twice = sighting();
    if (form_of(twice.tail).ops != form.ops) return std::nullopt;
    return std::pair(std::move(once), std::move(twice));
  } catch (const Error&) {
    return std::nullopt;  // Training may never meet these rows together.
  }
}

// Evaluation mode comes first, since it has less noise, and BatchNorm does not mix the rows there.
void Loss::measure_growth(TailForm form, bool is_evaluating) {
  constexpr std::int64_t most_attempts = 16;
  const Batches batches(data_, Batching::mini_batch(std::clamp<std::int64_t>(batch_size() / 2, 1, 16)));
  const std::int64_t attempts = std::min(batches.count(), most_attempts);
  PoolVector<Growth>& growth = growth_[form];
  const auto sightings_in_mode = [&](std::int64_t number, bool evaluating) {
    const ModeScope plain({.evaluating = evaluating, .default_dtype = modes.default_dtype});
    return sightings_on(batches.at(number), form);
  };
  for (std::int64_t attempt = 0; attempt < attempts; ++attempt) {
    const std::int64_t number = attempt * batches.count() / attempts;
    auto seen = sightings_in_mode(number, true);
    if (!seen && !is_evaluating) seen = sightings_in_mode(number, false);
    if (!seen) continue;
    const ModeScope plain({.default_dtype = modes.default_dtype});
    growth = growth_between(seen->first, seen->second);
    if (!has_empty_sum(seen->first.tail)) return;
  }
}

Loss::Terms Loss::terms_of(const Batch& part) {
  LossWatcher watcher(arguments_from(part), mean_calls_);
  const Tensor loss = call(part);
  if (!modes.evaluating) replaced_layers_.check(loss);
  const Tail tail = watcher.tail_of(loss);
  // Most losses end in a mean.
  if (tail.size() == 1 && tail[0].source == TailValue::Source::mean && watcher.expanded_calls().empty())
    return {.values = {loss}};
  std::span<const Growth> growth;
  const bool may_count_rows = batch_size() > 1 && multiplies_by_count(tail, std::max<std::int64_t>(part.rows, 1));
  if (may_count_rows || depends_on_growth(tail, options_.batching.size())) {
    const TailForm form = form_of(tail);
    if (!growth_.contains(form) && modes.tracing != nullptr && uses_device) throw Unmeasured{form, modes.evaluating};
    if (!growth_.contains(form) && modes.tracing == nullptr) measure_growth(form, modes.evaluating);
    growth = growth_[form];
  }
  const LossFormula formula(tail, growth, options_.batching.size());
  if (!formula.is_mean()) return {formula, formula.terms_in(tail)};
  std::erase_if(mean_calls_, [](const auto& entry) { return entry.second.expired(); });
  mean_calls_.insert(watcher.expanded_calls().begin(), watcher.expanded_calls().end());
  return {.values = {loss}};
}

void Loss::add_terms(Gathered& gathered, const Terms& terms, std::int64_t rows) const {
  if (!gathered.formula) gathered.formula = terms.formula;
  if (gathered.formula->digest() != terms.formula.digest()) refuse_unlike_parts();
  terms.formula.add(gathered.totals, terms.values, rows);
}

// The weights come before the backward pass, in which a member's gradient may reach the others.
Gradients Loss::gradients_of(const Terms& terms, const Batch& part, std::span<const Tensor> slopes) {
  Tensor total;
  for (std::size_t i = 0; i < terms.values.size(); ++i) {
    if (!terms.values[i].tracked() || (!slopes.empty() && !slopes[i].defined())) continue;
    Tensor term = terms.values[i] * terms.formula.weight(i, part.rows, part.all_rows);
    if (!slopes.empty()) term = term * slopes[i];
    if (term.size() != 1) term = sum(term);
    total = total.defined() ? total + term : term;
  }
  // An untracked loss gets the usual error.
  return (total.defined() ? total : terms.values[0]).backward();
}

// Before the totals are sent, whose number follows from the formula. The sums of squares are exact.
void Loss::check_team_agrees(const LossFormula& formula) const {
  if (team() == nullptr) return;
  const auto tag = static_cast<double>(formula.digest() >> 46);
  std::array sums{tag, tag * tag};
  team()->sum(sums);
  if (sums[0] != tag * team()->size() || sums[1] != tag * tag * team()->size()) refuse_unlike_parts();
}

void Loss::add_over_team(PoolVector<Tensor>& totals) const {
  if (team() == nullptr) return;
  PoolVector<double> sums;
  for (const Tensor& total : totals) std::ranges::copy(total.to_vector<double>(), std::back_inserter(sums));
  team()->sum(sums);
  std::span<const double> rest = sums;
  for (Tensor& total : totals) {
    const auto size = static_cast<std::size_t>(total.size());
    total = tensor(rest.first(size), total.shape());
    rest = rest.subspan(size);
  }
}

Evaluation Loss::evaluate(const Batch& batch) {
  if (!objective_.of_batch) return evaluate_samples(batch);
  if (team() != nullptr || batch.all_rows > batch_size()) return evaluate_split(batch);
  if (!uses_device) return *evaluate(batch, nullptr);
  Gathered whole = gather(batch, [&](const Batch& given) {
    const Evaluation evaluation = *evaluate(given, nullptr);
    return Gathered{.totals = {evaluation.loss}, .gradients = evaluation};
  });
  return {whole.totals[0], std::move(whole.gradients)};
}

Evaluation Loss::evaluate_split(const Batch& batch) {
  // A trace holds every value anyway, and cannot undo an assignment. A single part needs no more memory for its graph.
  const bool keeps_graphs = modes.tracing != nullptr || (batch.all_rows <= batch_size() && !uses_device);
  PoolVector<Terms> kept;
  std::optional<Transaction> first_pass;
  if (!keeps_graphs) first_pass.emplace().note(generators());
  const auto needs_slopes_first = [](const Terms& terms) {
    const auto is_wide = [](const Tensor& term) { return term.tracked() && term.size() != 1; };
    return terms.formula.tracked_terms() > 1 || std::ranges::any_of(terms.values, is_wide);
  };
  bool has_second_pass = false;
  Gathered gathered = gather(batch, [&](const Batch& given) {
    Gathered own;
    for (const Batch& part : parts_of(given)) {
      in_call(part.rows, [&] {
        Terms terms = terms_of(part);
        add_terms(own, terms, part.rows);
        has_second_pass = needs_slopes_first(terms);
        if (!has_second_pass) own.gradients += gradients_of(terms, part, {});
        if (has_second_pass && keeps_graphs) kept.push_back(std::move(terms));
      });
    }
    return own;
  });
  if (first_pass && !has_second_pass) first_pass->commit();
  first_pass.reset();

  const LossFormula& formula = *gathered.formula;
  check_team_agrees(formula);
  if (formula.is_mean()) return {formula.value(gathered.totals, batch.all_rows), std::move(gathered.gradients)};
  add_over_team(gathered.totals);
  const PoolVector<Tensor> slopes = formula.slopes(gathered.totals, batch.all_rows);
  // Each member has the whole loss by now, and theirs will be added up.
  const bool gives_loss = team() == nullptr || team()->rank() == 0;
  const Tensor loss = gives_loss ? formula.value(gathered.totals, batch.all_rows) : scalar(0);
  if (!has_second_pass) {
    const auto slope = std::ranges::find_if(slopes, &Tensor::defined);
    if (slope == slopes.end()) return {loss, {}};
    for (GradientTable::Entry& entry : GradientTable::entries(gathered.gradients))
      entry.gradient = entry.gradient * reshape(*slope, {}).to(entry.gradient.dtype());
    return {loss, std::move(gathered.gradients)};
  }

  Gathered second = gather(batch, [&](const Batch& given) {
    Gathered own;
    const PoolVector<Batch> parts = parts_of(given);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      in_call(parts[i].rows, [&] {
        const Terms terms = keeps_graphs ? std::move(kept[i]) : terms_of(parts[i]);
        if (terms.formula.digest() != formula.digest()) refuse_unlike_parts();
        own.gradients += gradients_of(terms, parts[i], slopes);
      });
    }
    return own;
  });
  return {loss, std::move(second.gradients)};
}

double Loss::value_on(const Dataset& data) {
  const ModeGuard evaluating(modes.evaluating, true);
  const Batches batches(data, Batching::mini_batch(options_.batching.size()));
  const bool is_split = team() != nullptr || batches.count() > 1;
  Gathered all;
  Batch batch;
  for (std::int64_t i = 0; i < batches.count(); ++i) {
    batches.fill(batch, i, team());
    // A member that never has rows makes one call, for the formula.
    if (batch.rows == 0 && all.formula) {
      const Scope advances_generators(*this, team(), 0);
      continue;
    }
    const Gathered own = gather(batch, [&](const Batch& part) {
      Gathered one;
      if (objective_.of_batch && is_split) {
        in_call(part.rows, [&] { add_terms(one, terms_of(part), part.rows); });
        return one;
      }
      const Scope scope(*this, team(), part.rows);
      if (!objective_.of_batch) return Gathered{LossFormula(), {scalar(total_of(part))}};
      add_terms(one, {.values = {call(part)}}, part.rows);
      return one;
    });
    if (!all.formula) {
      all = own;
      continue;
    }
    if (all.formula->digest() != own.formula->digest()) refuse_unlike_parts();
    for (std::size_t term = 0; term < all.totals.size(); ++term) all.totals[term] = all.totals[term] + own.totals[term];
  }
  check_team_agrees(*all.formula);
  add_over_team(all.totals);
  return all.formula->value(all.totals, data.size()).item();
}

}  // namespace pullback::detail
