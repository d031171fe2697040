// Projects the speed-up of whole steps onto more cores than the machine has, and names the ops that hold it back.
//
//   pullback_cores [PATTERN]
#include <algorithm>
#include <boost/range/iterator_range.hpp>
#include <cstdio>
#include <iostream>
#include <numeric>
#include <regex>

#include "recording.hpp"
#include "steps.hpp"

namespace cores {
namespace {

namespace pb = pullback;

/// The number of cores for which ops are named.
constexpr int explained_cores = 16;

double wall_seconds(const TaskGraph& graph, int core_count) { return std::ranges::max(end_times(graph, core_count)); }

struct OpTimes {
  double wall = 0;
  double work = 0;
  double serial = 0;
  int joins = 0;
};

std::vector<std::pair<std::string, OpTimes>> times_by_op(const TaskGraph& graph) {
  const std::vector<double> ends = end_times(graph, explained_cores);
  std::map<std::string, OpTimes> by_op;
  double latest = 0;  // Strands lie in the order in which one thread ran them.
  for (const auto v : boost::make_iterator_range(vertices(graph))) {
    const Strand& strand = graph[v];
    OpTimes& times = by_op[strand.op.empty() ? "outside ops" : strand.op];
    times.wall += std::max(ends[v] - latest, 0.0);
    latest = std::max(latest, ends[v]);
    if (strand.is_join) {
      ++times.joins;
    } else {
      times.work += strand.seconds;
    }
    if (strand.is_serial) times.serial += strand.seconds;
  }
  return {by_op.begin(), by_op.end()};
}

/// Those that leave the most time of the cores unused.
void print_worst_ops(const TaskGraph& graph) {
  auto ops = times_by_op(graph);
  const auto idle = [](const auto& op) { return op.second.wall - op.second.work / explained_cores; };
  std::ranges::sort(ops, std::greater(), idle);
  const double wall = wall_seconds(graph, explained_cores);
  for (const auto& op : std::span(ops).first(std::min<std::size_t>(ops.size(), 8))) {
    const auto& [name, times] = op;
    if (idle(op) < 0.015 * wall) break;
    std::printf("    %3.0f%% of the time: %4.1f cores busy, %3.0f%% serial, %4d joins  %s\n", 100 * times.wall / wall,
                times.work / times.wall, 100 * times.serial / times.wall, times.joins, name.c_str());
  }
}

void print_projection(const std::string& name, const Step& step, int real_threads) {
  const std::vector<double> real = pb::time_by_threads(step, real_threads, 0.1).seconds;
  const int repeats = std::clamp(static_cast<int>(0.3 / real[0]), 3, 30);
  const double alone = wall_seconds(record(step, 1, repeats, false).graph, 1);
  std::printf("%-24s %9.2f %9.2f", name.c_str(), alone * 1e3, real.front() / real.back());
  std::size_t locks = 0;
  for (const int core_count : {real_threads, 8, explained_cores, 64}) {
    const Recording recording = record(step, core_count, repeats, false);
    std::printf(" %9.2f", alone / wall_seconds(recording.graph, core_count));
    if (core_count == explained_cores) locks = recording.locks;
  }
  std::printf(" %9zu\n", locks);
  print_worst_ops(record(step, explained_cores, repeats, true).graph);
  std::fflush(stdout);
}

}  // namespace
}  // namespace cores

int main(int argc, char** argv) try {
  const std::regex pattern(argc > 1 ? argv[1] : "");
  const int threads = std::min(pullback::threads(), 4);
  std::printf("Speed-ups over one thread, with %s. All but the first are projections, which leave out bandwidth.\n",
              std::string(pullback::simd_target()).c_str());
  std::printf("Locks and ops are for %d cores.\n\n", cores::explained_cores);
  std::printf("%-24s %9s %7s %d %9d %9d %9d %9d %9s\n", "", "ms", "real", threads, threads, 8, cores::explained_cores,
              64, "locks");
  for (const auto& [name, make] : cores::steps()) {
    if (std::regex_search(name, pattern)) cores::print_projection(name, make(), threads);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
