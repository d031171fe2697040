#include "train/device_steps.hpp"

#include "jit/changing_parts.hpp"
#include "ops/shapes/indexing.hpp"

namespace pullback::detail {
namespace {

constexpr std::int64_t most_steps_in_run = 128;

bool fits_on_device(const Dataset& data, const Backend& backend) {
  std::int64_t bytes = 0;
  for (const Tensor& tensor : data.tensors()) {
    if (tensor.tracked()) return false;
    bytes += tensor.size() * width_of(tensor.dtype());
  }
  return !data.is_on_demand() && bytes <= backend.memory_bytes() / 8;
}

/// Of the lengths up to `most_steps_in_run`, the one that takes `steps` in the fewest launches, with the rest taken
/// singly.
std::int64_t best_run_length(std::int64_t steps) {
  const auto launches = [&](std::int64_t length) { return steps / length + steps % length; };
  std::int64_t best = 1;
  for (std::int64_t length = 2; length <= most_steps_in_run; ++length) {
    if (launches(length) < launches(best)) best = length;
  }
  return best;
}

}  // namespace

bool DeviceSteps::is_possible(const Loss& loss, const optim::Optimizer& optimizer, const FitOptions& options) {
  return options.device && loss.team() == nullptr && is_built_in(optimizer);
}

DeviceSteps::DeviceSteps(Loss& loss, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options,
                         GuardedSteps& on_host)
    : loss_(loss),
      data_(data),
      optimizer_(optimizer),
      options_(options),
      on_host_(on_host),
      calls_(options.device),
      holds_data_(fits_on_device(data, *options.device.backend())),
      reuses_traces_(loss.is_jitted()) {
  describe_handles(handles_);
}

Step DeviceSteps::step_at(std::int64_t index) const { return {range_->first.number + index, range_->first.epoch}; }

void DeviceSteps::describe_handles(JitArguments& arguments) const {
  arguments(optimizer_);
  for (Rng* generator : loss_.generators()) arguments(*generator);
}

void DeviceSteps::trace_step(std::span<const Tensor> given, JitResults& results) {
  Batch batch{.tensors = {}, .rows = batch_.rows, .all_rows = batch_.all_rows};
  if (holds_data_) {
    for (const Tensor& all : given.subspan(1)) batch.tensors.push_back(take_unchecked(all, given[0], 0));
  } else {
    batch.tensors.assign(given.begin(), given.end());
  }
  Evaluation evaluation = loss_.evaluate(batch);
  clip_for(optimizer_, options_, evaluation);
  optimizer_.step(evaluation);
  results.tensors.push_back(evaluation.loss.detach());
}

// A jitted loss is traced again at its second step and then once in each run, as jit's own audits would.
std::shared_ptr<const DeviceTrace> DeviceSteps::traced_step(const JitArguments& arguments, std::int64_t index) {
  const bool has_trace = reuses_traces_ && last_trace_ != nullptr &&
                         std::ranges::equal(arguments.words.items(), last_trace_->trace->signature);
  if (has_trace && uses_of_last_trace_++ % most_steps_in_run != 1) return last_trace_;

  const std::size_t count = arguments.tensors.items().size();
  DeviceRole role{
      .is_step = true, .is_awaited = static_cast<bool>(options_.on_step), .listed_leaf = holds_data_ ? 0 : no_id};
  for (Id id = 0; id < (holds_data_ ? 1 : count); ++id) role.batch_leaves.push_back(id);
  const auto step = [&](const Tensor* stand_ins, JitResults& results) { trace_step({stand_ins, count}, results); };
  JitArguments before;
  loss_.describe_bound(before);
  auto traced =
      std::make_shared<const DeviceTrace>(loss_.restarted([&] { return calls_.trace(arguments, step, role); }));
  JitArguments after;
  loss_.describe_bound(after);
  if (before.incomplete_because != nullptr || traced->trace->single_use_because != nullptr ||
      !after.has_same_words(before))
    reuses_traces_ = false;
  if (!has_trace) {
    uses_of_last_trace_ = 1;
  } else if (!traced->is_like(*last_trace_)) {
    if (uses_of_last_trace_ > 2) {
      fail("fit", "at step ", step_at(index).number, " the jitted loss does not do what it did when it was traced, so ",
           "up to ", most_steps_in_run,
           " steps may have used an old value. Pass what changes as an argument, or do not jit it");
    }
    reuses_traces_ = false;
  }
  return last_trace_ = std::move(traced);
}

DeviceSteps::Queued DeviceSteps::prepared(std::int64_t index) {
  range_->prepare(step_at(index));
  const std::int64_t number = range_->first_batch + index;
  JitArguments arguments;
  describe_handles(arguments);
  Tensor rows;
  if (holds_data_) {
    rows = range_->batches.rows_at(range_->batches.place(batch_, number, nullptr));
    arguments(rows);
    for (const Tensor& all : data_.tensors()) arguments(all);
  } else {
    range_->batches.fill(batch_, number, nullptr);
    for (const Tensor& tensor : batch_.tensors) arguments(tensor);
  }
  std::shared_ptr<const DeviceTrace> traced = traced_step(arguments, index);
  DeviceProgram::Feed feed = traced->program->feed_of(traced->leaves(arguments));
  return {index, batch_.all_rows, std::move(traced), std::move(feed)};
}

// It depends only on the options, so that it is the same in every epoch, and compiled once.
std::size_t DeviceSteps::run_length(const DeviceProgram& program) const {
  constexpr std::int64_t fewest_steps = 8;
  std::int64_t steps = data_.size() / std::min(options_.batching.size(), data_.size());
  if (options_.checkpoint.every_steps > 0) steps = std::min(steps, options_.checkpoint.every_steps);
  if (!holds_data_ || options_.on_step || steps < fewest_steps || !program.hints().is_short) return 1;
  return static_cast<std::size_t>(best_run_length(steps));
}

void DeviceSteps::take(const StepRange& range) {
  range_ = &range;
  counted_ = 0;
  last_trace_ = nullptr;  // A callback may have changed anything.
  try {
    while (counted_ < range.count) {
      try {
        take_ahead();
      } catch (const BadStatus&) {
        take_one_by_one();
      }
    }
  } catch (...) {
    roll_back();
    throw;
  }
}

void DeviceSteps::take_ahead() {
  for (std::int64_t index = counted_; index < range_->count; ++index) {
    std::optional<Queued> next;
    try {
      next = prepared(index);
    } catch (...) {
      finish();  // The steps before it still count.
      throw;
    }
    const bool is_waiting = launched_ < queue_.size();
    const bool joins = is_waiting && next->traced->program == queue_.back().traced->program &&
                       next->feed.arrays == queue_.back().feed.arrays;
    count_calls(*queue_.emplace_back(std::move(*next)).traced->trace, handles_, 1);
    if (!joins) {
      launch_up_to(queue_.size() - 1);
      run_length_ = run_length(*queue_.back().traced->program);
    }
    if (queue_.size() - launched_ == run_length_) launch_up_to(queue_.size());
  }
  finish();
}

void DeviceSteps::launch_up_to(std::size_t end) {
  const std::size_t count = end - launched_;
  if (count == 0) return;
  const std::shared_ptr<const DeviceTrace> traced = queue_[launched_].traced;
  DeviceProgram& program = *traced->program;
  // Each run that is under way holds one more copy of the state.
  const bool has_spare_memory = program.changing_bytes() <= options_.device.backend()->memory_bytes() / 16;
  while (runs_.size() > (has_spare_memory ? 1 : 0)) confirm_oldest();

  Run run{count, {}};
  for (const Trace::Variable& variable : traced->trace->variables) run.before.push_back(variable.cell->value);
  std::vector<const DeviceProgram::Feed*> feeds;
  for (std::size_t i = 0; i < count; ++i) feeds.push_back(&queue_[launched_ + i].feed);
  runs_.push_back(std::move(run));
  launched_ += count;

  const std::size_t at_once = count == run_length_ ? count : 1;
  for (std::size_t i = 0; i < count; i += at_once) {
    DeviceProgram::Launch launch = program.launch(*traced->trace, std::span(feeds).subspan(i, at_once));
    program.commit(*traced->trace, launch);
    launch.next.clear();
    runs_.back().launches.push_back(std::move(launch));
  }
}

void DeviceSteps::confirm_oldest() {
  std::vector<double> losses;
  for (const DeviceProgram::Launch& launch : runs_.front().launches) {
    const DeviceProgram::Status status = launch.status();
    if (status.has_failed || status.is_doubtful) throw BadStatus{};
    losses.insert(losses.end(), status.losses.begin(), status.losses.end());
  }
  runs_.pop_front();
  for (const double loss : losses) {
    count_in(queue_.front(), loss);
    queue_.pop_front();
    --launched_;
  }
}

void DeviceSteps::finish() {
  launch_up_to(queue_.size());
  while (!runs_.empty()) confirm_oldest();
}

void DeviceSteps::count_in(const Queued& queued, double loss) {
  Step step = step_at(counted_++);
  step.loss = loss;
  steps_on_host_ = 0;
  range_->count_in(step, queued.rows);
}

void DeviceSteps::roll_back() noexcept {
  for (; !runs_.empty(); runs_.pop_back()) {
    launched_ -= runs_.back().steps;
    auto before = runs_.back().before.begin();
    for (const Trace::Variable& variable : queue_[launched_].traced->trace->variables) {
      Tensor old = std::move(*before++);
      if (variable.next != no_id) put(*variable.cell, std::move(old));
    }
  }
  for (const Queued& queued : queue_) count_calls(*queued.traced->trace, handles_, -1);
  queue_.clear();
}

void DeviceSteps::take_one_by_one() {
  const std::deque<Queued> steps = queue_;
  roll_back();
  for (const Queued& queued : steps) {
    const Trace& trace = *queued.traced->trace;
    DeviceProgram& program = *queued.traced->program;
    const auto [launch, status] = program.call(trace, queued.feed);
    if (status.has_failed || status.is_doubtful) return take_on_host(queued.index);
    program.commit(trace, launch);
    count_calls(trace, handles_, 1);
    count_in(queued, status.losses[0]);
  }
}

// The CPU nearly always throws. If it does not, the device had rounded past a limit, or a matrix was not a clear case.
void DeviceSteps::take_on_host(std::int64_t index) {
  constexpr std::int64_t most_in_a_row = 8;
  Step step = step_at(index);
  if (++steps_on_host_ > most_in_a_row) {
    fail("fit", "step ", step.number, " and the ", most_in_a_row,
         " before it failed on the device but not on the CPU. ",
         "Look for a parameter that holds NaN or a matrix that is nearly singular, or leave out the option .device");
  }
  range_->prepare(step);
  const Batch batch = range_->batches.at(range_->first_batch + index);
  try {
    const ModeGuard on_host(loss_.uses_device, false);
    step.loss = on_host_.take(batch, step);
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("fit: ")) throw;
    fail("fit", "at step ", step.number, " (epoch ", step.epoch, "): ", error.what());
  }
  ++counted_;
  range_->count_in(step, batch.all_rows);
}

}  // namespace pullback::detail
