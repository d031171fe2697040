#include <algorithm>
#include <ostream>

#include "core/failure.hpp"
#include "pullback/check.hpp"
#include "text/escape.hpp"
#include "text/text_table.hpp"

namespace pullback {

using namespace detail;

bool GradientReport::ok() const { return std::ranges::count(entries, Verdict::fail, &Entry::verdict) == 0; }

std::string GradientReport::text() const {
  constexpr std::array verdicts{"pass", "kink", "FAIL"};
  TextRows rows{{"", "", "worst at", "engine", reference, ""}};
  for (const Entry& entry : entries) {
    rows.push_back({verdicts.at(static_cast<std::size_t>(entry.verdict)), shortened(entry.name, 60),
                    to_string(entry.worst), to_text(entry.engine, 8), to_text(entry.reference, 8), entry.note});
  }
  return text_table(rows, "lllrrl") + (warning.empty() ? "" : warning + "\n");
}

std::ostream& operator<<(std::ostream& stream, const GradientReport& report) { return stream << report.text(); }

}  // namespace pullback
