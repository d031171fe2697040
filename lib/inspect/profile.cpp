// Times each op of a step, and a whole step on each number of threads.
#include "pullback/profile.hpp"

#include <algorithm>

#include "core/failure.hpp"
#include "core/op.hpp"
#include "core/option_checks.hpp"
#include "core/stopwatch.hpp"

namespace pullback {

using namespace detail;

namespace {

class Profiler final : public Recorder {
 public:
  void record(Node& result, Inputs inputs) override {
    const double start = clock_.seconds();
    evaluate(result, inputs);
    const double end = clock_.seconds();
    const Cost cost = cost_of(result, inputs);
    profile_.events.push_back({std::string(result.op->name), describe(inputs), backward_ ? "backward" : "forward",
                               start - own_seconds_, end - start, cost.arithmetic, cost.bytes});
    own_seconds_ += clock_.seconds() - end;
  }

  void differentiating(const Node* node, const Node* /*gradient*/) override { backward_ = node != nullptr; }
  bool only_measures() const override { return true; }

  Profile finish(std::int64_t calls) {
    profile_.calls = calls;
    profile_.seconds = clock_.seconds() - own_seconds_;
    return std::move(profile_);
  }

 private:
  Stopwatch clock_;
  double own_seconds_ = 0;
  bool backward_ = false;
  Profile profile_;
};

double median_seconds(const std::function<void()>& step, double budget) {
  constexpr std::size_t batches = 7;
  step();
  std::array<double, batches> means{};
  for (double& mean : means) {
    const Stopwatch clock;
    double calls = 0;
    double elapsed = 0;
    do {
      step();
      ++calls;
      elapsed = clock.seconds();
    } while (elapsed < budget / batches);
    mean = elapsed / calls;
  }
  std::ranges::sort(means);
  return means[batches / 2];
}

}  // namespace

Profile profile(const std::function<void()>& step, Index calls) {
  check_positive("profile", "calls", calls);
  step();
  Profiler profiler;
  const ModeGuard scope(modes.recorder, &profiler);
  for (std::int64_t call = 0; call < calls; ++call) step();
  return profiler.finish(calls);
}

ThreadTimes time_by_threads(const std::function<void()>& step, int most, double seconds) {
  check_positive("time_by_threads", "the number of threads", most);
  check_not_negative("time_by_threads", "seconds", seconds);
  const int usual = threads();
  ThreadTimes times;
  try {
    for (int count = 1; count <= most; ++count) {
      set_threads(count);
      times.seconds.push_back(median_seconds(step, seconds));
    }
  } catch (...) {
    set_threads(usual);
    throw;
  }
  set_threads(usual);
  return times;
}

}  // namespace pullback
