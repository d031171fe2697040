#include "recording.hpp"

#include <pullback/runtime.hpp>

#include "core/op.hpp"
#include "core/stopwatch.hpp"

namespace cores {
namespace {

namespace detail = pullback::detail;
namespace kernels = pullback::kernels;

class TaskTimer final : public kernels::SerialScheduler, public detail::Recorder {
 public:
  TaskTimer() { kernels::set_serial_scheduler(this); }
  ~TaskTimer() { kernels::set_serial_scheduler(nullptr); }

  Recording time(const std::function<void()>& step) {
    made_ = {};
    begin_after({});
    step();
    end();
    return std::move(made_);
  }

  void run_in_parts(std::int64_t count, std::int64_t parts, kernels::RangeBody body) override {
    const Vertex fork = end();
    std::vector<Vertex> lasts;
    for (std::int64_t part = 0; part < parts; ++part)
      lasts.push_back(task_after(fork, [&] { body(count * part / parts, count * (part + 1) / parts); }));
    const Vertex join = add_vertex({.seconds = join_seconds, .is_join = true, .op = op_}, made_.graph);
    for (const Vertex last : lasts) add_edge(last, join, made_.graph);
    begin_after({join});
  }

  std::function<void()> start(const std::function<void()>& work) override {
    const Vertex fork = end();
    const Vertex last = task_after(fork, work);
    begin_after({fork});
    return [this, last] { begin_after({end(), last}); };
  }

  void record(detail::Node& result, detail::Inputs inputs) override {
    if (depth_ > 0) return evaluate(result, inputs);
    const Vertex before = end();
    op_ = std::string(result.op->name) + ' ' + describe(inputs);
    begin_after({before});
    evaluate(result, inputs);
    op_.clear();
    begin_after({end()});
  }

  bool only_measures() const override { return true; }

 private:
  void begin_after(std::initializer_list<Vertex> earlier) {
    current_ = add_vertex({.is_serial = depth_ == 0, .op = op_}, made_.graph);
    for (const Vertex before : earlier) add_edge(before, current_, made_.graph);
    clock_ = {};
  }

  Vertex end() {
    made_.graph[current_].seconds = clock_.seconds();
    return current_;
  }

  /// Gives its last strand.
  Vertex task_after(Vertex fork, const std::function<void()>& work) {
    const std::size_t takes = kernels::pool_usage().depot_takes;
    ++depth_;
    begin_after({fork});
    work();
    const Vertex last = end();
    if (--depth_ == 0) made_.locks += kernels::pool_usage().depot_takes - takes;
    return last;
  }

  Recording made_;
  Vertex current_ = 0;
  int depth_ = 0;
  std::string op_;
  detail::Stopwatch clock_;
};

}  // namespace

Recording record(const std::function<void()>& step, int threads, int repeats, bool names_ops) {
  pullback::set_threads(threads);
  TaskTimer timer;
  const detail::ModeGuard naming(detail::modes.recorder, names_ops ? &timer : nullptr);
  Recording best = timer.time(step);
  for (int i = 1; i < repeats; ++i) {
    Recording next = timer.time(step);
    // The first calls of a step may make plans, and so differ from the later ones.
    const bool is_alike = num_vertices(next.graph) == num_vertices(best.graph);
    for (Vertex v = 0; is_alike && v < num_vertices(next.graph); ++v)
      next.graph[v].seconds = std::min(next.graph[v].seconds, best.graph[v].seconds);
    best = std::move(next);
  }
  return best;
}

}  // namespace cores
