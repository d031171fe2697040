// Writes timings as tables and as a Chrome trace.
#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <ostream>

#include "io/file.hpp"
#include "pullback/profile.hpp"
#include "text/escape.hpp"
#include "text/text_table.hpp"

namespace pullback {

using namespace detail;

std::string Profile::text(std::size_t max_rows) const {
  struct Total : Event {
    double count = 0;
  };
  std::map<std::tuple<std::string, std::string, std::string>, Total> by_kind;
  double rest = seconds;
  for (const Event& event : events) {
    const auto [entry, is_new] = by_kind.try_emplace({event.op, event.inputs, event.pass}, Total{event});
    if (!is_new) entry->second.seconds += event.seconds;
    ++entry->second.count;
    rest -= event.seconds;
  }
  std::vector<Total> totals;
  totals.reserve(by_kind.size());
  for (const auto& entry : by_kind) totals.push_back(entry.second);
  std::ranges::stable_sort(totals, std::greater(), &Event::seconds);

  const auto each = static_cast<double>(calls);
  TextRows rows{{"op", "pass", "inputs", "count", "time", "share", "GFLOP/s", "bytes"}};
  const auto add_row = [&](std::string op, std::string pass, std::string inputs, std::string count,
                           double spent) -> auto& {
    return rows.emplace_back(std::vector{std::move(op), std::move(pass), std::move(inputs), std::move(count),
                                         with_prefix(spent / each, "s"),
                                         sentence(std::round(100 * spent / seconds), "%")});
  };
  double unlisted = 0;
  for (const Total& total : totals) {
    if (rows.size() > max_rows) {
      unlisted += total.seconds;
      continue;
    }
    auto& row =
        add_row(shortened(total.op, 60), total.pass, total.inputs, to_text(total.count / each, 6), total.seconds);
    row.push_back(total.arithmetic == 0 ? "" : to_text(total.count * total.arithmetic / total.seconds / 1e9, 3));
    row.push_back(total.bytes == 0 ? "" : with_prefix(total.count * total.bytes / each, "B"));
  }
  if (totals.size() > max_rows) add_row(sentence(totals.size() - max_rows, " more"), "", "", "", unlisted);
  add_row("outside ops", "", "updates, the graph, your code", "", std::max(rest, 0.0));
  add_row("one call", "", "", "", seconds);
  return text_table(rows, "lllrrrrr");
}

std::string Profile::chrome_trace() const {
  nlohmann::json list = nlohmann::json::array();
  for (const Event& event : events) {
    list.push_back({{"name", event.op},
                    {"cat", event.pass},
                    {"ph", "X"},
                    {"pid", 1},
                    {"tid", 1},
                    {"ts", event.start * 1e6},
                    {"dur", event.seconds * 1e6},
                    {"args", {{"inputs", event.inputs}, {"arithmetic", event.arithmetic}, {"bytes", event.bytes}}}});
  }
  return nlohmann::json{{"traceEvents", std::move(list)}}.dump(-1, ' ', false,
                                                               nlohmann::json::error_handler_t::replace);
}

void Profile::write_chrome_trace(const std::string& path) const {
  write_file({"write_chrome_trace", path}, chrome_trace());
}

std::string ThreadTimes::text() const {
  TextRows rows{{"threads", "time", "speed-up"}};
  for (const double time : seconds)
    rows.push_back({std::to_string(rows.size()), with_prefix(time, "s"), to_text(seconds[0] / time, 3)});
  return text_table(rows, "rrr");
}

std::ostream& operator<<(std::ostream& stream, const Profile& profile) { return stream << profile.text(); }
std::ostream& operator<<(std::ostream& stream, const ThreadTimes& times) { return stream << times.text(); }

}  // namespace pullback
