#include "train/loss.hpp"

#include <cmath>
#include <pullback/autodiff.hpp>
#include <pullback/ops/pointwise.hpp>

#include "core/op.hpp"

namespace pullback::detail {

Tensor checked_loss(Tensor loss) {
  if (node_of(loss, "fit").size != 1)
    fail("fit", "the loss function must return one number, but returned ", node_of(loss));
  return loss;
}

Loss::Scope::Scope(Loss& loss, Team* team, std::int64_t rows) : generators_(loss.options_.generators) {
  const FitOptions& options = loss.options_;
  if (team != nullptr) {
    share_.emplace(TeamShare{*team, rows});
    for (Rng* generator : generators_) {
      own_.push_back(*generator);
      *generator = generator->split(static_cast<std::uint64_t>(team->rank()));
    }
  }
  if (!options.checkpoint.path.empty() || options.keep_best || loss.team() != nullptr)
    saved_.emplace(SavedState{[&loss](const void* address, StateKind kind) { loss.check_saved(address, kind); }});
  modes.share = share_ ? &*share_ : nullptr;
  modes.saved_state = saved_ ? &*saved_ : nullptr;
}

Loss::Scope::~Scope() {
  modes.saved_state = nullptr;
  for (std::size_t i = own_.size(); i-- > 0;) {
    Rng& generator = *generators_[i];
    generator = own_[i];
    generator();  // One draw, so that the next scope splits it differently.
  }
}

void Loss::check_saved(const void* address, StateKind kind) {
  if (kind != StateKind::buffer && options_.checkpoint.path.empty() && team() == nullptr) return;
  const std::lock_guard lock(mutex_);
  if (saved_.contains(address)) return;
  // A callback may have changed the model. A trace would take a look at a generator for a draw.
  const ModeGuard untraced(modes.streams, nullptr);
  saved_ = {options_.generators.begin(), options_.generators.end()};
  if (options_.model != nullptr) {
    for (const auto& entry : options_.model->named_buffers()) saved_.insert(entry.second.address());
    for (const auto& entry : options_.model->named_generators()) saved_.insert(&entry.second.source());
  }
  if (saved_.contains(address)) return;
  if (kind == StateKind::generator)
    fail("fit", "the loss draws from an Rng that a checkpoint or a team must include. List it in .generators");
  fail("fit", "the loss uses a module's ", kind == StateKind::buffer ? "buffer" : "random generator",
       ", which a checkpoint, .keep_best or a team must include. Pass the whole module as .model");
}

void Loss::check_fits(const Dataset& data, std::string_view role) const {
  const std::vector<Tensor>& tensors = data.tensors();
  if (data.size() == 0) fail("fit", role, " has no samples");
  if (objective_.of_sample && options_.device)
    fail("fit", "a device takes whole batches, but the loss function takes one sample's number");
  if (objective_.of_sample &&
      (data.is_on_demand() || tensors.size() != 1 || tensors[0].dtype() != i64 || tensors[0].rank() != 1)) {
    fail("fit", "the loss function takes a sample's number, so ", role, " must be Dataset::indices");
  }
  if (!data.is_on_demand()) check_count(tensors.size(), role);
}

void Loss::check_count(std::size_t tensors, std::string_view role) const {
  if (objective_.tensors != 0 && objective_.tensors != tensors)
    fail("fit", "the loss function takes ", objective_.tensors, " tensors, but ", role, " has ", tensors);
}

std::span<const Tensor> Loss::arguments_from(const Batch& batch) const {
  check_count(batch.tensors.size(), "a batch that was made on demand");
  return batch.tensors;
}

std::vector<Rng*> Loss::generators() const {
  JitArguments bound;
  describe_bound(bound);
  std::vector<Rng*> all = options_.generators;
  all.insert(all.end(), bound.generators.items().begin(), bound.generators.items().end());
  return all;
}

Tensor Loss::replay_with(JitArguments& of_rest, const std::function<Tensor(const Tensor&)>& rest, const Batch& batch) {
  const Scope scope(*this, nullptr, batch.rows);
  const auto checked_rest = [&](const Tensor& loss) {
    replaced_layers_.check(loss);
    return rest(loss);
  };
  return objective_.replay_with(of_rest, std::cref(checked_rest), arguments_from(batch));
}

std::optional<Evaluation> Loss::evaluate(const Batch& batch, const std::function<bool(const Tensor&)>& takes_over) {
  if (!objective_.of_batch) return evaluate_samples(batch);
  const Scope scope(*this, nullptr, batch.rows);
  const auto differentiated = [&]() -> std::optional<Evaluation> {
    const Tensor loss = call(batch);
    replaced_layers_.check(loss);
    if (takes_over && takes_over(loss)) return std::nullopt;
    return loss;
  };
  if (!options_.compile) return differentiated();
  Recording recording(plans_);
  std::optional<Evaluation> evaluation = differentiated();
  recording.finish();
  return evaluation;
}

Evaluation Loss::evaluate_samples(const Batch& batch) {
  const Scope scope(*this, team(), batch.rows);
  if (batch.rows == 0) return {};
  const auto samples = batch.tensors[0].to_vector<std::size_t>();
  Evaluation total = sum_gradients(samples.size(), [&](std::size_t i) {
    Tensor loss = objective_.of_sample(samples[i]);
    if (i == 0) replaced_layers_.check(loss);
    return loss;
  });
  total /= static_cast<double>(batch.all_rows);
  total.loss /= static_cast<double>(batch.all_rows);
  return total;
}

// Graphs are still built, because a loss may take derivatives of its own.
double Loss::total_of(const Batch& batch) const {
  if (batch.rows == 0) return 0;
  if (objective_.of_batch) return call(batch).item() * static_cast<double>(batch.rows);
  double total = 0;
  for (const std::size_t sample : batch.tensors[0].to_vector<std::size_t>())
    total += checked_loss(objective_.of_sample(sample)).item();
  return total;
}

double Loss::probe(std::int64_t rows, Recorder* watcher) {
  const Batch batch = Batches(data_, Batching::mini_batch(rows)).at(0);
  Transaction undone;
  undone.note(generators());
  const ModeGuard watched(modes.recorder, watcher != nullptr ? watcher : modes.recorder);
  try {
    const Scope scope(*this, nullptr, batch.rows);
    return total_of(batch) / static_cast<double>(batch.rows);
  } catch (const Error&) {
    return NAN;  // Training may never meet these rows together.
  }
}

}  // namespace pullback::detail
