// Compares traces, and compiles them.
#include "jit/trace.hpp"

#include "core/layout.hpp"
#include "jit/call.hpp"
#include "jit/device_program.hpp"

namespace pullback::detail {
namespace {

/// What lies under a value, as bits.
enum Ancestry : std::uint8_t {
  tracked_leaf = 1,  // These three lie along tracked ops.
  released = 2,
  changed_parameter = 4,
  updated = 8,
};

std::vector<std::uint8_t> ancestries(const Program& program) {
  std::vector<std::uint8_t> found(program.size());
  for (Id id = 0; id < program.size(); ++id) {
    const Node& node = program.node(id);
    const bool is_linked = node.tracked && node.input_count > 0;
    for (const Id input : program.inputs(id)) found[id] |= is_linked ? found[input] : found[input] & updated;
    if (program.is_next_value(id)) found[id] |= updated;
    if (is_linked && node.readers.load() == Node::released) found[id] |= released;
    if (node.tracked && program.is_leaf(id)) found[id] |= tracked_leaf;
    if (node.tracked && !program.is_leaf(id) && is_parameter(node.identity())) found[id] |= changed_parameter;
  }
  return found;
}

/// Whether its ops take so long that running them again for the backward pass would cost more than a replay saves.
bool has_long_ops(const Work& work) { return work.kernel_nanoseconds > 500 * work.ops; }

/// Each result becomes one op on the leaves, so a backward pass from one could not stop at another.
bool are_linked(const Program& program, std::span<Trace::Result* const> results) {
  return std::ranges::any_of(results, [&](const Trace::Result* upper) {
    const std::vector<bool> is_under = differentiated_under(program, upper->value);
    return std::ranges::any_of(results, [&](const Trace::Result* r) { return r != upper && is_under[r->value]; });
  });
}

/// Finds out what history each result needs, and returns those that a later backward pass could go through.
std::vector<Trace::Result*> sort_results(const Program& program, Trace& trace) {
  const std::vector<std::uint8_t> under = ancestries(program);
  std::vector<Trace::Result*> differentiable;
  for (Trace::Result& result : std::span(trace.results).first(trace.own_results)) {
    if (result.value == no_id || result.variable != no_id || program.is_leaf(result.value)) continue;
    Node& node = program.node(result.value);
    const std::uint8_t found = under[result.value];
    if (node.tracked && node.identity() != 0) trace.direct_because = "returns a variable that it made";
    if (node.label != nullptr && node.identity() == 0) {
      result.labelled = node_like(node);
      node_of(result.labelled).label = retain(node.label);
    }
    if ((found & released) != 0) {
      result.released = *Borrowed(&node);
    } else if ((found & (tracked_leaf | changed_parameter)) != 0) {
      differentiable.push_back(&result);
      if ((found & (updated | changed_parameter)) != 0)
        trace.direct_because = "returns a graph on parameters that it changed";
    }
  }
  return differentiable;
}

/// Lists the results of updates, and says which may take the arrays of the values before them.
void place_updates(Trace& trace, bool may_overwrite) {
  const Executable& executable = *trace.executable;
  std::vector<bool> is_placed(executable.program().size());
  const auto add_buffer = [&](Id id) {
    is_placed[id] = true;
    trace.output_buffers.push_back(id);
    return static_cast<std::uint32_t>(trace.output_buffers.size() - 1);
  };
  for (Trace::Variable& variable : trace.variables) {
    if (!variable.is_updated) continue;
    variable.output_buffer = add_buffer(variable.next);
    if (may_overwrite) variable.overwriting = executable.overwriting(variable.next, variable.leaf);
  }
  for (Id id = 0; id < is_placed.size(); ++id) {
    if (!is_placed[id] && executable.program().is_next_value(id)) trace.temporary_buffers.push_back(add_buffer(id));
  }
}

}  // namespace

bool are_alike(const Recorded& again, const Trace& trace) {
  if (!again.trace->stored.empty()) return false;
  if (!again.trace->direct_because.empty() || again.trace->digest != trace.digest) return false;
  for (Id id = 0; id < again.program.size(); ++id) {
    const Tensor& constant = trace.executable->constant(id);
    if (again.is_constant[id] != constant.defined()) return false;
    if (constant.defined() && !have_same_elements(again.program.node(id), node_of(constant))) return false;
  }
  return true;
}

void compile_trace(Recorded& recorded, const JitOptions& options) {
  Trace& trace = *recorded.trace;
  if (!trace.direct_because.empty()) return;
  const Program& program = recorded.program;
  trace.work = work_of(program);
  const std::vector<Trace::Result*> differentiable = sort_results(program, trace);
  // Each has a backward pass of its own.
  constexpr std::size_t most_differentiable = 4;
  if (!options.device &&
      (differentiable.size() > most_differentiable || (!differentiable.empty() && has_long_ops(trace.work))))
    trace.direct_because = "returns a large graph, or several. Call it under NoGrad, or call backward() inside it";
  if (trace.direct_because.empty() && are_linked(program, differentiable))
    trace.direct_because = "returns a tracked result that another one is made from";
  if (options.device) check_runs_on_device(trace);
  if (!trace.direct_because.empty()) {
    trace.variables.clear();
    trace.results.clear();
    return;
  }

  const PlanOptions planning{.gathers_small_ops = true,
                             .writes_machine_code = options.machine_code && !options.device,
                             .is_constant = recorded.is_constant};
  trace.executable = std::make_shared<const Executable>(program, planning);
  for (Trace::Result& result : trace.results)
    result.is_alone = result.released.defined() && trace.executable->has_own_array(result.value);
  for (Trace::Result* result : differentiable) {
    result->call = std::make_shared<const CallOp>(trace.executable, result->value, options);
    const std::string name = result->labelled.defined() ? result->labelled.name() : "";
    result->labelled = node_like(program.node(result->value));
    node_of(result->labelled).label = new Label{1, 0, name, result->call};
  }
  place_updates(trace, differentiable.empty());
}

}  // namespace pullback::detail
