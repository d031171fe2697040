#include "train/loss.hpp"

#include <cmath>
#include <pullback/autodiff.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/op.hpp"
#include "nn/team_share.hpp"

namespace pullback::detail {

Tensor checked_loss(Tensor loss) {
  if (node_of(loss, "fit").size != 1)
    fail("fit", "the loss function must return one number, but returned ", node_of(loss));
  return loss;
}

namespace {

class ParameterFinder final : public Recorder {
 public:
  explicit ParameterFinder(Parameters* found) : found_(found) {}

  void record(Node& result, Inputs inputs) override {
    detail::evaluate(result, inputs);
    for (const Node* input : inputs) {
      if (!is_parameter(input->identity()) || !seen_.insert(input->identity()).second) continue;
      if (auto cell = input->label->cell.lock()) found_->push_back(Access::handle<Parameter>(std::move(cell)));
    }
  }

 private:
  Parameters* found_;
  std::unordered_set<std::uint64_t> seen_;
};

}  // namespace

/// The modes of one call. In a team, each member draws from its own split of the user's generators, which then all
/// advance alike.
class Loss::Scope {
 public:
  Scope(Loss& loss, Team* team, std::int64_t rows) : generators_(loss.options_.generators) {
    const FitOptions& options = loss.options_;
    if (team != nullptr) {
      share_.emplace(TeamShare{*team, rows});
      for (Rng* generator : generators_) {
        own_.push_back(*generator);
        *generator = generator->split(static_cast<std::uint64_t>(team->rank()));
      }
    }
    if (!options.checkpoint.path.empty() || options.keep_best || loss.team() != nullptr)
      saved_.emplace(
          SavedState{[&loss](const void* address, SavedState::Kind kind) { loss.check_saved(address, kind); }});
    modes.share = share_ ? &*share_ : nullptr;
    modes.saved_state = saved_ ? &*saved_ : nullptr;
  }

  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  ~Scope() {
    modes.saved_state = nullptr;
    for (std::size_t i = own_.size(); i-- > 0;) (*generators_[i] = own_[i])();
  }

 private:
  const ModeGuard<TeamShare*> outer_share_{modes.share, nullptr};
  const ModeGuard<const SavedState*> outer_saved_{modes.saved_state, nullptr};
  const std::vector<Rng*>& generators_;
  std::vector<Rng> own_;
  std::optional<TeamShare> share_;
  std::optional<SavedState> saved_;
};

void Loss::check_saved(const void* address, SavedState::Kind kind) {
  if (kind != SavedState::Kind::buffer && options_.checkpoint.path.empty() && team() == nullptr) return;
  const std::lock_guard lock(mutex_);
  if (saved_.contains(address)) return;
  // A callback may have changed the model.
  saved_ = {options_.generators.begin(), options_.generators.end()};
  if (options_.model != nullptr) {
    for (const auto& entry : options_.model->named_buffers()) saved_.insert(entry.second.address());
    for (const auto& entry : options_.model->named_generators()) saved_.insert(&entry.second.source());
  }
  if (saved_.contains(address)) return;
  if (kind == SavedState::Kind::generator)
    fail("fit", "the loss draws from an Rng that a checkpoint or a team must include. List it in .generators");
  fail("fit", "the loss uses a module's ", kind == SavedState::Kind::buffer ? "buffer" : "random generator",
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
  if (objective_.describe_bound) objective_.describe_bound(bound);
  std::vector<Rng*> all = options_.generators;
  all.insert(all.end(), bound.generators.items().begin(), bound.generators.items().end());
  return all;
}

// Where a check fails on the device, the CPU finds the cause.
Evaluation Loss::evaluate(const Batch& batch) {
  std::optional<Evaluation> evaluation = uses_device && can_replay() ? evaluate_on_device(batch) : std::nullopt;
  return evaluation ? std::move(*evaluation) : evaluate_here(batch);
}

std::optional<Evaluation> Loss::evaluate_on_device(const Batch& batch) {
  Evaluation evaluation;
  const auto tensors = on_device_.call(batch.tensors, [&](std::span<const Tensor> given, JitResults& results) {
    evaluation = evaluate_here({{given.begin(), given.end()}, batch.rows, batch.all_rows});
    auto take = [&]<class Part>(Part&& part) {
      if constexpr (std::same_as<Part, Tensor&>) results.tensors.push_back(std::exchange(part, {}));
    };
    for_each_part(evaluation, take);
  });
  if (!tensors) return std::nullopt;
  const Tensor* next = tensors->data();
  replace_tensors(evaluation, next);
  return evaluation;
}

std::optional<double> Loss::total_on_device(const Batch& batch) {
  if (!uses_device || batch.rows == 0) return std::nullopt;
  const auto tensors = on_device_.call(arguments_from(batch), [&](std::span<const Tensor> given, JitResults& results) {
    const Scope scope(*this, team(), batch.rows);
    results.tensors.push_back(checked_loss(objective_.of_batch(given)));
  });
  if (!tensors) return std::nullopt;
  return tensors->front().item() * static_cast<double>(batch.rows);
}

// Every member of a team makes as many calls, since a layer may meet the others in each.
Evaluation Loss::evaluate_here(const Batch& batch) {
  const std::int64_t calls = kernels::divide_up(batch.all_rows, std::min(options_.batching.size(), batch.all_rows));
  if (calls == 1) return *evaluate(batch, nullptr);
  const std::int64_t size = team() == nullptr ? options_.batching.size() : kernels::divide_up(batch.rows, calls);
  Evaluation total;
  for (std::int64_t call = 0; call < calls; ++call) {
    Batch part{
        .tensors = {}, .rows = std::clamp<std::int64_t>(batch.rows - call * size, 0, size), .all_rows = batch.all_rows};
    for (const Tensor& tensor : batch.tensors)
      part.tensors.push_back(part.rows == 0 ? narrow(tensor, 0, 0, 1) : narrow(tensor, 0, call * size, part.rows));
    const Evaluation own = *evaluate(part, nullptr);
    total += own;
    if (own.loss.defined()) total.loss = total.loss.defined() ? total.loss + own.loss.detach() : own.loss.detach();
  }
  return total;
}

Tensor Loss::replay_with(JitArguments& of_rest, const std::function<Tensor(const Tensor&)>& rest, const Batch& batch) {
  const Scope scope(*this, nullptr, batch.rows);
  return objective_.replay_with(of_rest, rest, arguments_from(batch));
}

std::optional<Evaluation> Loss::evaluate(const Batch& batch, const std::function<bool(const Tensor&)>& takes_over) {
  const Scope scope(*this, team(), batch.rows);
  const auto all_rows = static_cast<double>(batch.all_rows);
  if (objective_.of_batch) {
    const auto differentiated = [&]() -> std::optional<Evaluation> {
      const Tensor loss = checked_loss(objective_.of_batch(arguments_from(batch)));
      if (takes_over && takes_over(loss)) return std::nullopt;
      // Weighted before the backward pass, in which a member's gradient may reach the others.
      return team() == nullptr && batch.rows == batch.all_rows ? loss
                                                               : loss * (static_cast<double>(batch.rows) / all_rows);
    };
    if (!options_.compile) return differentiated();
    Recording recording(plans_);
    std::optional<Evaluation> evaluation = differentiated();
    recording.finish();
    return evaluation;
  }
  if (batch.rows == 0) return Evaluation();
  const auto samples = batch.tensors[0].to_vector<std::size_t>();
  Evaluation total = sum_gradients(samples.size(), [&](std::size_t i) { return objective_.of_sample(samples[i]); });
  total /= all_rows;
  total.loss /= all_rows;
  return total;
}

// Graphs are still built, because a loss may take derivatives of its own.
double Loss::total_of(const Batch& batch) const {
  if (batch.rows == 0) return 0;
  if (objective_.of_batch)
    return checked_loss(objective_.of_batch(arguments_from(batch))).item() * static_cast<double>(batch.rows);
  double total = 0;
  for (const std::size_t sample : batch.tensors[0].to_vector<std::size_t>())
    total += checked_loss(objective_.of_sample(sample)).item();
  return total;
}

double Loss::mean_over(const Dataset& data) {
  const ModeGuard evaluating(modes.evaluating, true);
  double total = 0;
  const Batches batches(data, Batching::mini_batch(options_.batching.size()));
  Batch batch;
  for (std::int64_t i = 0; i < batches.count(); ++i) {
    batches.fill(batch, i, team());
    if (const std::optional<double> own = total_on_device(batch)) {
      total += *own;
      continue;
    }
    const Scope scope(*this, team(), batch.rows);
    total += total_of(batch);
  }
  if (team() != nullptr) team()->sum({&total, 1});
  return total / static_cast<double>(data.size());
}

double Loss::probe(const Dataset& data, std::int64_t rows, Parameters* read) {
  const Batch batch = Batches(data, Batching::mini_batch(rows)).at(0);
  Transaction undone;
  undone.note(options_.generators);
  ParameterFinder finder(read);
  const ModeGuard finding(modes.recorder, read != nullptr ? &finder : modes.recorder);
  try {
    const Scope scope(*this, nullptr, batch.rows);
    return total_of(batch) / static_cast<double>(batch.rows);
  } catch (const Error&) {
    return NAN;  // Training may never meet these rows together.
  }
}

}  // namespace pullback::detail
