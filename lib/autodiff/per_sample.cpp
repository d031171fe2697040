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

#include "core/op.hpp"
#include "kernels/parallel.hpp"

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

class SampleSum {
 public:
  SampleSum(const std::function<Tensor(std::size_t)>& loss_of, const Modes& task_modes)
      : loss_of_(loss_of), modes_(task_modes) {}

  /// Adds by halves, so the tree of sums depends on the range alone.
  Evaluation over(std::size_t begin, std::size_t end, std::size_t tasks) {
    if (end - begin == 1) return of_sample(begin);
    const std::array bounds{begin, begin + (end - begin) / 2, end};
    std::array<Evaluation, 2> halves;
    const auto sum_halves = [&](std::int64_t first, std::int64_t last) {
      const ModeScope scope(modes_);
      for (auto half = static_cast<std::size_t>(first); half < static_cast<std::size_t>(last); ++half) {
        halves[half] = over(bounds[half], bounds[half + 1], tasks / 2);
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
  Evaluation of_sample(std::size_t sample) {
    Evaluation result;
    errors.attempt(sample, [&] {
      const Tensor loss = loss_of_(sample);
      const Node& node = node_of(loss, "sum_gradients");
      if (node.size != 1) fail("sum_gradients", "the loss of sample ", sample, " must have one element, but is ", node);
      // The graph is kept because other samples may share part of it. The rest goes with `loss`.
      result = {reshape(loss.detach(), {}), node.tracked ? loss.backward({.keep_graph = true}) : Gradients{}};
    });
    return result;
  }

  const std::function<Tensor(std::size_t)>& loss_of_;
  Modes modes_;
};

}  // namespace

Evaluation sum_gradients(std::size_t count, const std::function<Tensor(std::size_t)>& loss_of) {
  if (!modes.tracking) fail("sum_gradients", "called under NoGrad, where no graph is built");
  if (count == 0) return {zeros({}), {}};
  const bool watched = modes.recorder != nullptr && modes.recorder->watches();
  if (modes.recorder != nullptr) modes.recorder->flush();
  const ModeScope scope(recording_with(watched ? modes.recorder : nullptr));
  SampleSum sum(loss_of, modes);
  Evaluation total = sum.over(0, count, watched ? 1 : 8 * static_cast<std::size_t>(threads()));
  sum.errors.rethrow();
  return total;
}

}  // namespace pullback
