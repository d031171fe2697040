// One graph for each sample, in parallel.
#include <array>
#include <atomic>
#include <exception>
#include <mutex>
#include <pullback/autodiff.hpp>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/runtime.hpp>

#include "autodiff/sample_task.hpp"
#include "base/parallel.hpp"
#include "core/op.hpp"

namespace pullback {

using namespace detail;

namespace {

/// Keeps the error of the lowest sample, so that which one the caller sees does not depend on threads.
class FirstError {
 public:
  template <class Work>
  void attempt(std::size_t sample, Work work) {
    if (sample > sample_.load(std::memory_order_relaxed)) return;
    try {
      work();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (sample > sample_) return;
      sample_ = sample;
      error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::atomic<std::size_t> sample_{SIZE_MAX};
  std::mutex mutex_;
  std::exception_ptr error_;
};

/// Runs the samples of one call. Work that `compile` has put off is finished first, since other threads will read it.
class Samples {
 public:
  Samples(const std::function<Tensor(std::size_t)>& loss_of, std::string_view caller)
      : loss_of_(loss_of),
        caller_(caller),
        modes_(modes),
        streams_(modes.sample != nullptr ? modes.sample->stream() : 0) {
    if (!modes.tracking) fail(caller, "called under NoGrad, where no graph is built");
    if (modes.recorder == nullptr) return;
    modes.recorder->flush();
    if (!modes.recorder->watches() && !is_for_replay()) modes_.recorder = nullptr;
  }

  std::size_t tasks() const { return modes_.recorder != nullptr ? 1 : 8 * static_cast<std::size_t>(threads()); }

  /// Holds no loss if the sample threw.
  Evaluation one(std::size_t sample) {
    SampleTask task{streams_.split(sample), modes_.sample != nullptr ? modes_.sample->generators : generators_};
    const ModeScope scope(modes_);
    modes.sample = &task;
    Evaluation result;
    errors.attempt(sample, [&] {
      const Tensor loss = loss_of_(sample);
      const Node& node = node_of(loss, caller_);
      if (node.size != 1) fail(caller_, "the loss of sample ", sample, " must have one element, but is ", node);
      // The graph is kept because other samples may share part of it. The rest goes with `loss`.
      result = {reshape(loss.detach(), {}), node.tracked ? loss.backward({.keep_graph = true}) : Gradients{}};
    });
    return result;
  }

  /// Adds by halves, so the tree of sums depends on the range alone.
  Evaluation sum(std::size_t begin, std::size_t end, std::size_t tasks) {
    if (end - begin == 1) return one(begin);
    const ModeScope scope(modes_);
    const std::array bounds{begin, begin + (end - begin) / 2, end};
    std::array<Evaluation, 2> halves;
    const auto sum_halves = [&](std::int64_t first, std::int64_t last) {
      for (auto half = static_cast<std::size_t>(first); half < static_cast<std::size_t>(last); ++half) {
        halves[half] = sum(bounds[half], bounds[half + 1], tasks / 2);
      }
    };
    kernels::run_in_parts(2, tasks > 1 ? 2 : 1, kernels::RangeBody(sum_halves));
    if (!halves[0].loss.defined() || !halves[1].loss.defined()) return {};
    halves[0] += halves[1];
    halves[0].loss += halves[1].loss;
    return std::move(halves[0]);
  }

  FirstError errors;

 private:
  const std::function<Tensor(std::size_t)>& loss_of_;
  std::string_view caller_;
  Modes modes_;
  Rng streams_;
  SplitGenerators generators_;
};

}  // namespace

Evaluation sum_gradients(std::size_t count, const std::function<Tensor(std::size_t)>& loss_of) {
  Samples samples(loss_of, "sum_gradients");
  if (count == 0) return {zeros({}), {}};
  Evaluation total = samples.sum(0, count, samples.tasks());
  samples.errors.rethrow();
  return total;
}

std::vector<Gradients> per_sample_gradients(std::size_t count, const std::function<Tensor(std::size_t)>& loss_of) {
  Samples samples(loss_of, "per_sample_gradients");
  std::vector<Gradients> gradients(count);
  const auto fill = [&](std::int64_t begin, std::int64_t end) {
    for (auto i = static_cast<std::size_t>(begin); i < static_cast<std::size_t>(end); ++i)
      gradients[i] = samples.one(i);
  };
  kernels::run_in_parts(static_cast<std::int64_t>(count), static_cast<std::int64_t>(samples.tasks()),
                        kernels::RangeBody(fill));
  samples.errors.rethrow();
  return gradients;
}

}  // namespace pullback
