// Finds independent branches. A large step shares itself among threads, so only runs of small ones are looked at.
#include <algorithm>

#include "compile/plan_graph.hpp"

namespace pullback::detail {
namespace {

constexpr std::size_t longest_stage = 128;
constexpr double least_saving = 2 * kernels::least_parallel_nanoseconds;

struct Attempt {
  Stage stage;
  double saving = 0;                  ///< The time of all lanes but the longest.
  std::size_t first_fork = SIZE_MAX;  ///< The first step that two others in the stage read.
};

/// Takes steps from `begin` until one is large, or reads from two lanes.
Attempt grow_stage(const std::vector<PlanStep>& steps, std::size_t begin) {
  Attempt attempt{{begin, begin}};
  Stage& stage = attempt.stage;
  std::array<std::size_t, longest_stage> lane_of{}, readers{};
  std::vector<double> lane_times;
  for (; stage.end < std::min(steps.size(), begin + longest_stage); ++stage.end) {
    const PlanStep& step = steps[stage.end];
    std::size_t lane = stage.lanes.size();
    bool joins = false;
    for (const std::size_t source : step.after) {
      if (source < begin) continue;
      joins = joins || (lane != stage.lanes.size() && lane != lane_of[source - begin]);
      lane = lane_of[source - begin];
      if (++readers[source - begin] == 2) attempt.first_fork = std::min(attempt.first_fork, source);
    }
    if (joins || step.nanoseconds >= kernels::least_parallel_nanoseconds) break;
    stage.lanes.resize(std::max(stage.lanes.size(), lane + 1));
    lane_times.resize(stage.lanes.size());
    stage.lanes[lane].push_back(stage.end);
    lane_of[stage.end - begin] = lane;
    lane_times[lane] += step.nanoseconds;
    stage.nanoseconds += step.nanoseconds;
  }
  if (!lane_times.empty()) attempt.saving = stage.nanoseconds - std::ranges::max(lane_times);
  return attempt;
}

}  // namespace

std::vector<Stage> find_stages(const std::vector<PlanStep>& steps) {
  std::vector<Stage> stages;
  for (std::size_t next = 0; next < steps.size();) {
    Attempt attempt = grow_stage(steps, next);
    if (attempt.saving >= least_saving) {
      next = stages.emplace_back(std::move(attempt.stage)).end;
      continue;
    }
    // Branches that start from one step share its lane, so they may yet pay once that step is out of the way.
    const bool may_fork = attempt.first_fork != SIZE_MAX && attempt.stage.nanoseconds >= least_saving;
    for (const std::size_t end = may_fork ? attempt.first_fork + 1 : std::max(attempt.stage.end, next + 1); next < end;
         ++next) {
      stages.push_back({next, next + 1});
    }
  }
  return stages;
}

}  // namespace pullback::detail
