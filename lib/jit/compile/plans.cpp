// Prints and draws plans.
#include <ostream>

#include "core/failure.hpp"
#include "jit/compile/plan_cache.hpp"
#include "text/escape.hpp"
#include "text/text_table.hpp"

namespace pullback {

using namespace detail;

namespace {

constexpr std::size_t most_shown_plans = 8;
constexpr std::size_t most_shown_steps = 200;

std::string heading_of(const Plan& plan) {
  return sentence(
      plan.recorded_ops, " ops (", plan.merged_ops, " merged, ", plan.dead_ops, " dead) in ", plan.steps.size(),
      plan.steps.size() == 1 ? " step" : " steps", "; arena ", with_prefix(static_cast<double>(plan.arena_bytes), "B"),
      plan.coded_ops == 0 ? ""
                          : sentence("; ", plan.coded_ops, " ops as ",
                                     with_prefix(static_cast<double>(plan.code->bytes()), "B"), " of machine code"));
}

std::string steps_text(const Plan& plan) {
  TextRows rows;
  for (std::size_t i = 0; i < std::min(plan.steps.size(), most_shown_steps); ++i) {
    const PlanStep& step = plan.steps[i];
    const char* const packing = step.packs ? "packs its weight" : "reuses a packed weight";
    rows.push_back({sentence("  ", i + 1), step.title, step.inputs, step.packed == no_id ? "" : packing});
  }
  if (plan.steps.size() > most_shown_steps)
    rows.push_back({sentence("… ", plan.steps.size() - most_shown_steps, " steps left out")});
  return text_table(rows, "llll");
}

std::string steps_dot(const Plan& plan, std::size_t number) {
  std::string dot = sentence("  subgraph cluster_", number, " {\n    label=\"", heading_of(plan), "\";\n");
  for (std::size_t i = 0; i < std::min(plan.steps.size(), most_shown_steps); ++i) {
    const PlanStep& step = plan.steps[i];
    const bool fused = step.members.size() + (step.head != no_id ? 1 : 0) > 1;
    dot += sentence("    s", number, "_", i, " [label=\"", escape_dot(shortened(step.title, 100)), "\\n", step.inputs,
                    "\", fillcolor=\"", fused ? "#bbf7d0" : "white", "\"];\n");
    for (const std::size_t source : step.after)
      dot += sentence("    s", number, "_", source, " -> s", number, "_", i, ";\n");
  }
  if (plan.steps.size() > most_shown_steps)
    dot += sentence("    \"", plan.steps.size() - most_shown_steps, " steps left out\";\n");
  return dot + "  }\n";
}

}  // namespace

std::string detail::text_of(const Plan& plan) { return heading_of(plan) + '\n' + steps_text(plan); }

Plans::Plans(const CompileOptions& options) : cache_(std::make_shared<PlanCache>(options)) {}

CompileStatistics Plans::statistics() const { return cache_->statistics(); }

std::string Plans::text() const {
  const CompileStatistics now = statistics();
  std::string text = sentence("hits ", now.hits, ", misses ", now.misses, ", plans ", now.plans, " (",
                              with_prefix(static_cast<double>(now.cache_bytes), "B"), ", made in ",
                              with_prefix(now.planning_seconds, "s"), ")\n");
  const auto plans = cache_->plans();
  for (std::size_t i = 0; i < std::min(plans.size(), most_shown_plans); ++i) text += text_of(*plans[i]);
  return text;
}

std::string Plans::to_dot() const {
  std::string dot =
      "digraph plans {\n  graph [fontname=\"Helvetica\"];\n  node [shape=box, style=\"rounded,filled\", "
      "fontname=\"Helvetica\"];\n";
  const auto plans = cache_->plans();
  for (std::size_t i = 0; i < std::min(plans.size(), most_shown_plans); ++i) dot += steps_dot(*plans[i], i);
  return dot + "}\n";
}

std::ostream& operator<<(std::ostream& stream, const Plans& plans) { return stream << plans.text(); }

}  // namespace pullback
