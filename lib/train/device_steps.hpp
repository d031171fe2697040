// Whole steps of training on a device, with the host running ahead.
//
// Steps are traced and queued, and a *run* of them is launched at once. Its results go into the parameters straight
// away, so that the next run can follow, but the values from before it are kept until its status has come back. If that
// is bad, those are put back, and the steps are taken again one at a time to find the one at fault. The CPU then takes
// that step, and so gives the error that it always would.
#pragma once

#include <deque>

#include "train/device_calls.hpp"
#include "train/guarded_step.hpp"

namespace pullback::detail {

class DeviceSteps {
 public:
  /// Some steps of one epoch, between which no callback runs.
  struct StepRange {
    const Batches& batches;
    std::int64_t first_batch;
    std::int64_t count;
    Step first;
    /// Sets the rate for a step. It may be called ahead of time, and more than once.
    std::function<void(const Step&)> prepare;
    /// Called for each step in turn once it is known to be sound, with the number of its rows.
    std::function<void(const Step&, std::int64_t)> count_in;
  };

  /// Whether the update can run on the device too. If not, only the loss and its gradients do.
  static bool is_possible(const Loss& loss, const optim::Optimizer& optimizer, const FitOptions& options);

  DeviceSteps(Loss& loss, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options,
              GuardedSteps& on_host);

  /// If it throws, all is as it was after the last step that was counted in.
  void take(const StepRange& range);

 private:
  struct Queued {
    std::int64_t index;  ///< In the range.
    std::int64_t rows;
    std::shared_ptr<const DeviceTrace> traced;
    DeviceProgram::Feed feed;
  };
  struct Run {
    std::size_t steps;
    std::vector<Tensor> before;  ///< The variables of its trace.
    std::vector<DeviceProgram::Launch> launches{};
  };
  struct BadStatus {};

  Step step_at(std::int64_t index) const;
  void describe_handles(JitArguments& arguments) const;
  Queued prepared(std::int64_t index);
  std::shared_ptr<const DeviceTrace> traced_step(const JitArguments& arguments, std::int64_t index);
  void trace_step(std::span<const Tensor> given, JitResults& results);
  std::size_t run_length(const DeviceProgram& program) const;

  void take_ahead();
  /// Launches the steps of the queue that are before `end` and have not been launched.
  void launch_up_to(std::size_t end);
  void confirm_oldest();
  void finish();
  void roll_back() noexcept;
  void take_one_by_one();
  void take_on_host(std::int64_t index);
  void count_in(const Queued& queued, double loss);

  Loss& loss_;
  const Dataset& data_;
  optim::Optimizer& optimizer_;
  const FitOptions& options_;
  GuardedSteps& on_host_;
  DeviceCalls calls_;
  JitArguments handles_;
  bool holds_data_;  // The whole dataset is on the device, and a step is told only its rows.

  const StepRange* range_ = nullptr;
  std::int64_t counted_ = 0;    // Steps of the range.
  std::deque<Queued> queue_;    // Those that are not counted in yet.
  std::size_t launched_ = 0;    // How many of them are in `runs_`.
  std::size_t run_length_ = 1;  // For the others.
  std::deque<Run> runs_;
  Batch batch_;

  // A jitted loss does the same each time, so its last trace serves while the signature does.
  std::shared_ptr<const DeviceTrace> last_trace_;
  std::int64_t uses_of_last_trace_ = 0;
  bool reuses_traces_;
  std::int64_t steps_on_host_ = 0;  // In a row.
};

}  // namespace pullback::detail
