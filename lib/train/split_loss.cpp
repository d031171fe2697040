// The loss and the gradients of a batch that goes through the loss function in parts.
//
// Each part adds to the terms of the loss's formula. If one term is tracked, its gradients are added up on the way, and
// scaled at the end. With more, a first pass finds only the terms, and a second differentiates them with their slopes.
// That costs one more forward pass, where a backward pass for each term would cost a set of gradients for each.
//
// Where no formula is established, the parts are given up, their changes are undone, and the function gets all the
// rows.
#include <cmath>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>
#include <pullback/ops/shapes.hpp>

#include "autodiff/gradient_table.hpp"
#include "base/system.hpp"
#include "train/loss.hpp"
#include "train/sharding.hpp"

namespace pullback::detail {
namespace {

[[noreturn]] void refuse_whole_batch(const SplitRule& rule, std::int64_t rows, std::string_view trouble) {
  const char* const remedy = modes.evaluating ? "a smaller validation set" : "fewer rows in each step";
  fail("fit", "the loss cannot be found from parts of a batch, since ", rule.reason, ". So the function must take all ",
       rows, " rows at once, but ", trouble, ". Use ", remedy,
       ", or make the loss with tensor ops from sums and means of terms that each depend on one row");
}

/// In bytes: the machine's, or a container's limit if that is lower.
double host_memory() {
  static const auto bytes = static_cast<double>(os::memory_bytes());
  return bytes;
}

SplitRule for_unlike_parts(SplitRule rule) {
  rule.reason = "the function builds it in another way for each part";
  rule.is_lasting = false;
  return rule;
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
  const auto tensors = with_rules([&] { return on_device_.call(arguments_from(batch), on_stand_ins); });
  if (!tensors) return compute(batch);
  const Tensor* next = tensors->data();
  replace_tensors(gathered.totals, next);
  replace_tensors(gathered.gradients, next);
  return gathered;
}

template <class Body>
void Loss::in_call(Team* sharing, std::int64_t rows, const Body& body) {
  const Scope scope(*this, sharing, rows);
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

void Loss::find_rule(const Sighting& seen) {
  const auto on_rows = [&](std::span<const Tensor> rows) { return checked_loss(objective_.of_batch(rows)); };
  const bool is_validation = seen.is_evaluating && !options_.validation.tensors().empty();
  const Dataset& data = is_validation ? options_.validation : data_;
  const std::int64_t size = std::min(options_.batching.size(), is_validation ? data.size() : batch_size());
  rules_[seen.form] = find_split_rule({on_rows, data, generators(), size}, seen);
}

void Loss::give_up_parts(const SplitRule& rule) {
  if (team() == nullptr) throw WholeBatch{rule};
  if (!given_up_) given_up_ = rule;
}

void Loss::give_up_unlike_parts() { give_up_parts(for_unlike_parts(*latest_rule_)); }

Loss::Terms Loss::terms_of(const Batch& part) {
  LossWatcher watcher(arguments_from(part));
  const Tensor loss = call(part);
  if (!modes.evaluating) replaced_layers_.check(loss);
  const std::uint64_t form = watcher.form_of(loss);
  const std::uint64_t after_reading = watcher.after_reading();
  const auto serves = [&](const SplitRule& rule) {
    return rule.after_reading.value_or(after_reading) == after_reading;
  };

  Tail tail;
  // A trace cannot read the batch, so a second trial would find the same rule.
  const auto known = rules_.find(form);
  if (known == rules_.end() || (!serves(known->second) && !is_for_replay())) {
    tail = watcher.tail_of(loss);
    const Sighting seen(watcher, tail, form, part.tensors[0].shape()[0]);
    if (is_for_replay()) throw Sighting(seen);
    find_rule(seen);
  }
  const SplitRule& rule = rules_.at(form);
  latest_rule_ = &rule;
  if (rule.way == SplitRule::Way::whole_batch) {
    give_up_parts(rule);
  } else if (!serves(rule)) {
    give_up_unlike_parts();
  } else if (rule.way == SplitRule::Way::formula) {
    if (tail.empty()) tail = watcher.tail_of(loss);
    if (digest_of(tail) == rule.tail) {
      const LossFormula formula(tail, rule.growth);
      return {formula, formula.terms_in(tail)};
    }
    give_up_unlike_parts();
  }
  return {.values = {loss}};
}

void Loss::add_terms(Gathered& gathered, const Terms& terms, std::int64_t rows) {
  if (!gathered.formula) gathered.formula = terms.formula;
  if (gathered.formula->digest() != terms.formula.digest()) return give_up_unlike_parts();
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
void Loss::check_team_agrees(const LossFormula& formula) {
  if (team() == nullptr) return;
  const std::optional<SplitRule> given_up = std::exchange(given_up_, std::nullopt);
  const auto tag = static_cast<double>(formula.digest() >> 46);
  std::array sums{tag, tag * tag, given_up ? 1.0 : 0.0, given_up && given_up->is_lasting ? 1.0 : 0.0};
  team()->sum(sums);
  const auto [tags, squares, giving_up, lasting] = sums;
  const auto members = static_cast<double>(team()->size());
  if (giving_up == 0 && tags == tag * members && squares == tag * tag * members) return;
  WholeBatch whole{given_up ? *given_up : for_unlike_parts(*latest_rule_)};
  whole.rule.is_lasting = lasting == members;
  throw WholeBatch(whole);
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
  if (team() != nullptr || batch.all_rows > batch_size()) {
    const auto attempt = [&] { return whole_ ? evaluate_whole(batch) : evaluate_parts(batch); };
    return is_for_replay() ? attempt() : restarted(attempt);  // A trace starts again as a whole.
  }
  if (!uses_device) return *evaluate(batch, nullptr);
  Gathered whole = gather(batch, [&](const Batch& given) {
    const Evaluation evaluation = *evaluate(given, nullptr);
    return Gathered{.totals = {evaluation.loss}, .gradients = evaluation};
  });
  return {whole.totals[0], std::move(whole.gradients)};
}

Evaluation Loss::evaluate_parts(const Batch& batch) {
  // A trace holds every value anyway, and cannot undo an assignment. A single part needs no more memory for its graph.
  const bool keeps_graphs = is_for_replay() || (batch.all_rows <= batch_size() && !uses_device);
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
      in_call(team(), part.rows, [&] {
        Terms terms = terms_of(part);
        add_terms(own, terms, part.rows);
        has_second_pass = needs_slopes_first(terms);
        if (!has_second_pass) own.gradients += gradients_of(terms, part, {});
        if (has_second_pass && keeps_graphs) kept.push_back(std::move(terms));
      });
    }
    return own;
  });
  const LossFormula& formula = *gathered.formula;
  check_team_agrees(formula);
  if (first_pass && !has_second_pass) first_pass->commit();
  first_pass.reset();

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

  return {loss, second_pass(batch, formula, slopes, kept)};
}

Gradients Loss::second_pass(const Batch& batch, const LossFormula& formula, std::span<const Tensor> slopes,
                            std::span<Terms> kept) {
  Gathered second = gather(batch, [&](const Batch& given) {
    Gathered own;
    const PoolVector<Batch> parts = parts_of(given);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      in_call(team(), parts[i].rows, [&] {
        const Terms terms = kept.empty() ? terms_of(parts[i]) : std::move(kept[i]);
        if (terms.formula.digest() != formula.digest())
          fail("fit", "the loss function built another loss when it was called again on the same rows");
        own.gradients += gradients_of(terms, parts[i], slopes);
      });
    }
    return own;
  });
  return std::move(second.gradients);
}

void Loss::check_takes_whole(const SplitRule& rule, std::int64_t rows, bool builds_graph) const {
  if (rule.is_for_samples) refuse_whole_batch(rule, rows, "it takes only one sample");
  const double memory = uses_device ? static_cast<double>(options_.device.backend()->memory_bytes()) : host_memory();
  const double needed = rule.memory.bytes(rows, builds_graph);
  if (needed <= memory / 2) return;
  const auto megabytes = [](double bytes) { return std::llround(std::min(bytes / 1e6, 1e18)); };
  refuse_whole_batch(rule, rows,
                     sentence("that would take about ", megabytes(needed), " MB, which is over half of the ",
                              megabytes(memory), " MB of memory"));
}

Tensor Loss::first_call_on_whole(const Batch& batch, const SplitRule& rule) const {
  try {
    return call(batch);
  } catch (const std::exception& error) {
    refuse_whole_batch(rule, batch.rows, sentence("it threw \"", error.what(), '"'));
  }
}

// Every member of a team makes the same call, so that their buffers and generators stay equal.
Evaluation Loss::evaluate_whole(const Batch& share) {
  const WholeBatch whole = *whole_;
  if (!whole.rule.is_lasting) whole_.reset();
  check_takes_whole(whole.rule, share.all_rows, true);
  const Batch batch = team() != nullptr ? share.source->at(share.index) : share;
  std::uint64_t form = 0;
  const auto watched_call = [&](const Batch& given) {
    LossWatcher watcher(arguments_from(given));
    Tensor loss = whole.form ? call(given) : first_call_on_whole(given, whole.rule);
    form = watcher.form_of(loss);
    return loss;
  };
  Gathered all = gather(batch, [&](const Batch& given) {
    Gathered one;
    in_call(nullptr, given.rows, [&] {
      const Tensor loss = watched_call(given);
      replaced_layers_.check(loss);
      const Evaluation evaluation = loss;
      one = {.totals = {evaluation.loss}, .gradients = evaluation};
    });
    return one;
  });
  // A run that is resumed here would try parts, and must get the same bits.
  if (is_true_for_any(team(), whole.form.value_or(form) != form)) throw ChangedForm{};
  if (whole_) whole_->form = form;
  if (team() != nullptr && team()->rank() != 0) return {};
  return {all.totals[0], std::move(all.gradients)};
}

double Loss::value_of_whole(const Dataset& data, const SplitRule& rule) {
  check_takes_whole(rule, data.size(), rule.takes_derivatives);
  const Batch batch = Batches(data, Batching::mini_batch(data.size())).at(0);
  const Gathered all = gather(batch, [&](const Batch& given) {
    const Scope scope(*this, nullptr, given.rows);
    const ModeGuard tracking(modes.tracking, rule.takes_derivatives);
    return Gathered{.totals = {first_call_on_whole(given, rule).detach()}};
  });
  // The members must agree, though their data may be augmented at random.
  PoolVector<Tensor> loss{team() == nullptr || team()->rank() == 0 ? all.totals[0] : scalar(0)};
  add_over_team(loss);
  return loss[0].item();
}

double Loss::value_on(const Dataset& data) {
  const ModeGuard evaluating(modes.evaluating, true);
  try {
    Transaction changes;
    changes.note(generators());
    const double value = value_of_parts(data);
    changes.commit();
    return value;
  } catch (const WholeBatch& whole) {
    return value_of_whole(data, whole.rule);
  }
}

double Loss::value_of_parts(const Dataset& data) {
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
        in_call(team(), part.rows, [&] { add_terms(one, terms_of(part), part.rows); });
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
    if (all.formula->digest() != own.formula->digest()) {
      give_up_unlike_parts();
      continue;
    }
    for (std::size_t term = 0; term < all.totals.size(); ++term) all.totals[term] = all.totals[term] + own.totals[term];
  }
  check_team_agrees(*all.formula);
  add_over_team(all.totals);
  return all.formula->value(all.totals, data.size()).item();
}

}  // namespace pullback::detail
