// One graph for each sample, in parallel, and batched where that pays.
//
// The samples are halved until a group is small enough. Each sample of a group is then called with its ops put off. One
// that had to run them is finished at once, on its own thread, and the others run together. Groups and batches follow
// from the count and the graphs alone, so the threads cannot change the bits.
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
#include "batching/batched_run.hpp"

namespace pullback {

using namespace detail;

namespace {

/// A group's batches should be large, but groups also are the work that threads share.
constexpr std::size_t least_to_batch = 8, most_in_group = 16;

/// Each sample that is being called needs a recorder. If those ran out, the threads would decide what is batched.
constexpr std::size_t most_tasks = 128;

/// A batch costs about as much as this many small ops, with the gathering of its operands.
constexpr std::size_t ops_worth_a_batch = 3;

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
  Samples(const std::function<Tensor(std::size_t)>& function, bool gives_losses, std::string_view caller)
      : function_(function),
        gives_losses_(gives_losses),
        caller_(caller),
        modes_(modes),
        streams_(modes.sample != nullptr ? modes.sample->stream() : 0) {
    if (gives_losses && !modes.tracking) fail(caller, "called under NoGrad, where no graph is built");
    if (modes_.recorder == nullptr) return;
    modes_.recorder->flush();
    if (!modes_.recorder->watches() && !is_for_replay()) modes_.recorder = nullptr;
  }

  std::size_t tasks() const {
    return modes_.recorder != nullptr ? 1 : std::min(8 * static_cast<std::size_t>(threads()), most_tasks);
  }

  /// Holds no loss if the sample threw.
  Evaluation one(std::size_t sample) { return finished(sample, call(sample, false).result); }

  /// Adds by halves, so the tree of sums depends on the range alone.
  Evaluation sum(std::size_t begin, std::size_t end, std::size_t tasks) {
    if (end - begin == 1) return one(begin);
    if (is_group(begin, end)) return sum_of_group(begin, end, tasks);
    return sum_of_halves(begin, end, tasks,
                         [&](std::size_t first, std::size_t last) { return sum(first, last, tasks / 2); });
  }

  /// Writes each sample's result to its place.
  void map(std::size_t begin, std::size_t end, std::size_t tasks, std::span<Tensor> results) {
    if (end - begin == 1) {
      results[begin] = call(begin, false).result;
    } else if (is_group(begin, end)) {
      map_group(begin, end, tasks, results);
    } else {
      for_halves(begin, end, tasks, [&](std::size_t first, std::size_t last) { map(first, last, tasks / 2, results); });
    }
  }

  FirstError errors;

 private:
  bool is_group(std::size_t begin, std::size_t end) const {
    const bool may_defer = modes_.recorder == nullptr && modes_.state == nullptr && !modes_.is_jitted;
    return may_defer && end - begin >= least_to_batch && end - begin <= most_in_group;
  }

  /// Runs `work` as a part of that sample.
  void attempt(std::size_t sample, const auto& work) {
    SampleTask task{streams_.split(sample), modes_.sample != nullptr ? modes_.sample->generators : generators_};
    const ModeScope scope(modes_);
    modes.sample = &task;
    errors.attempt(sample, work);
  }

  /// Its result is undefined if the sample threw.
  DeferredGraph call(std::size_t sample, bool defers) {
    const auto checked = [&] {
      Tensor result = function_(sample);
      const Node& node = node_of(result, caller_);
      if (gives_losses_ && node.size != 1)
        fail(caller_, "the loss of sample ", sample, " must have one element, but is ", node);
      return result;
    };
    DeferredGraph graph;
    attempt(sample, [&] {
      if (defers) {
        graph = deferred_graph_of(checked);
      } else {
        graph.result = checked();
      }
    });
    return graph;
  }

  Evaluation finished(std::size_t sample, const Tensor& loss) {
    Evaluation result;
    if (!loss.defined()) return result;
    // The graph is kept because other samples may share part of it. The rest goes with `loss`.
    attempt(sample, [&] {
      result = {reshape(loss.detach(), {}), loss.tracked() ? loss.backward({.keep_graph = true}) : Gradients{}};
    });
    return result;
  }

  void for_halves(std::size_t begin, std::size_t end, std::size_t tasks, const auto& work) {
    const std::array bounds{begin, begin + (end - begin) / 2, end};
    const auto run = [&](std::int64_t first, std::int64_t last) {
      for (auto half = static_cast<std::size_t>(first); half < static_cast<std::size_t>(last); ++half)
        work(bounds[half], bounds[half + 1]);
    };
    kernels::run_in_parts(2, tasks > 1 ? 2 : 1, kernels::RangeBody(run));
  }

  Evaluation added(Evaluation a, Evaluation b) {
    if (!a.loss.defined()) return b;
    if (!b.loss.defined()) return a;
    const ModeScope scope(modes_);
    a += b;
    a.loss += b.loss;
    return a;
  }

  Evaluation sum_of_halves(std::size_t begin, std::size_t end, std::size_t tasks, const auto& sum_of) {
    std::array<Evaluation, 2> halves;
    for_halves(begin, end, tasks,
               [&](std::size_t first, std::size_t last) { halves[first == begin ? 0 : 1] = sum_of(first, last); });
    return added(std::move(halves[0]), std::move(halves[1]));
  }

  Evaluation sum_of_each(std::size_t begin, std::size_t end, std::size_t tasks,
                         const std::function<Evaluation(std::size_t)>& of_one) {
    if (end - begin == 1) return of_one(begin);
    return sum_of_halves(begin, end, tasks, [&](std::size_t first, std::size_t last) {
      return sum_of_each(first, last, tasks / 2, of_one);
    });
  }

  /// The graphs that are still deferred.
  static PoolVector<DeferredGraph*> deferred_among(std::span<DeferredGraph> graphs) {
    PoolVector<DeferredGraph*> deferred;
    for (DeferredGraph& graph : graphs) {
      if (!graph.ops.empty()) deferred.push_back(&graph);
    }
    return deferred;
  }

  static bool pays(const Schedule& schedule) {
    return schedule.op_count() > ops_worth_a_batch * schedule.batch_count();
  }

  Evaluation sum_of_group(std::size_t begin, std::size_t end, std::size_t tasks) {
    PoolVector<DeferredGraph> graphs(end - begin);
    Evaluation total = sum_of_each(begin, end, tasks, [&](std::size_t sample) {
      DeferredGraph graph = call(sample, true);
      if (graph.ops.empty()) return finished(sample, graph.result);
      graphs[sample - begin] = std::move(graph);
      return Evaluation();
    });
    const PoolVector<DeferredGraph*> deferred = deferred_among(graphs);
    if (deferred.empty()) return total;

    const Schedule schedule(deferred);
    if (pays(schedule)) {
      Tensor loss;
      attempt(begin, [&] { loss = BatchedRun(schedule).sum_of_results(); });
      graphs.clear();
      return added(std::move(total), finished(begin, loss));
    }
    const auto unbatched = [&](std::size_t sample) {
      DeferredGraph graph = std::move(graphs[sample - begin]);
      graph.run_unbatched();
      return finished(sample, graph.result);
    };
    return added(std::move(total), sum_of_each(begin, end, tasks, unbatched));
  }

  void map_group(std::size_t begin, std::size_t end, std::size_t tasks, std::span<Tensor> results) {
    PoolVector<DeferredGraph> graphs(end - begin);
    const auto for_each_graph = [&](const std::function<void(std::size_t, DeferredGraph&)>& work) {
      sum_of_each(begin, end, tasks, [&](std::size_t sample) {
        work(sample, graphs[sample - begin]);
        results[sample] = graphs[sample - begin].ops.empty() ? graphs[sample - begin].result : Tensor();
        return Evaluation();
      });
    };
    for_each_graph([&](std::size_t sample, DeferredGraph& graph) {
      graph = call(sample, true);
      // A tracked result may be differentiated alone, so it needs a graph of its own.
      if (!graph.ops.empty() && graph.result.tracked()) graph.run_unbatched();
    });
    const PoolVector<DeferredGraph*> deferred = deferred_among(graphs);
    const Schedule schedule(deferred);
    if (!pays(schedule))
      return for_each_graph([](std::size_t /*sample*/, DeferredGraph& graph) { graph.run_unbatched(); });
    attempt(begin, [&] {
      const BatchedRun run(schedule);
      for (std::size_t k = 0; k < deferred.size(); ++k) {
        Tensor& result = results[begin + static_cast<std::size_t>(deferred[k] - graphs.data())];
        result = run.result(k);
        if (const Label* const label = node_of(deferred[k]->result).label) result = result.named(label->name);
      }
    });
  }

  const std::function<Tensor(std::size_t)>& function_;
  bool gives_losses_;
  std::string_view caller_;
  Modes modes_;
  Rng streams_;
  SplitGenerators generators_;
};

}  // namespace

Evaluation sum_gradients(std::size_t count, const std::function<Tensor(std::size_t)>& loss_of) {
  Samples samples(loss_of, true, "sum_gradients");
  if (count == 0) return {zeros({}), {}};
  Evaluation total = samples.sum(0, count, samples.tasks());
  samples.errors.rethrow();
  return total;
}

std::vector<Tensor> map_samples(std::size_t count, const std::function<Tensor(std::size_t)>& function) {
  Samples samples(function, false, "map_samples");
  std::vector<Tensor> results(count);
  if (count > 0) samples.map(0, count, samples.tasks(), results);
  samples.errors.rethrow();
  return results;
}

std::vector<Gradients> per_sample_gradients(std::size_t count, const std::function<Tensor(std::size_t)>& loss_of) {
  Samples samples(loss_of, true, "per_sample_gradients");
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
