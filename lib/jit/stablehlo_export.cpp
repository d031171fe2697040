// A traced call as a module of StableHLO that stands alone.
#include "backend/device/lowering.hpp"
#include "jit/device_program.hpp"

namespace pullback::detail {

std::string stablehlo_of(const JitArguments& arguments, const TracedFunction& function) {
  const Recorded recorded = record_call(arguments, function, {.is_for_device = true});
  const Trace& trace = *recorded.trace;
  const Program& program = recorded.program;
  check_runs_on_device(trace);

  hlo::Function main;
  hlo::Values leaves(program.size());
  const auto add_argument = [&](Id leaf, std::string_view name) {
    leaves[leaf] = main.add_argument(lowered_type(program.node(leaf)), "pullback.name = " + hlo::quoted(name));
  };
  for (const auto& [place, leaf] : trace.arguments) add_argument(leaf, sentence("argument ", place));
  std::size_t optimizer_tensors = 0;
  for (const Trace::Variable& variable : trace.variables) {
    const Tensor& value = variable.cell->value;
    if (variable.next == no_id) {
      leaves[variable.leaf] = lowered_constant(main, node_of(value));
    } else if (variable.is_updated && !is_parameter(node_of(value).identity())) {
      add_argument(variable.leaf, sentence("optimizer state ", optimizer_tensors++));
    } else {
      add_argument(variable.leaf, "variable " + value.name());
    }
  }
  for (const Trace::Input& input : trace.inputs) add_argument(input.leaf, input.name);
  for (const Trace::Generator& generator : trace.generators) {
    add_argument(generator.key, "key of a generator");
    add_argument(generator.draws, "draws of a generator");
  }
  for (Id id = 0; id < program.size(); ++id) {
    if (recorded.is_constant[id]) leaves[id] = lowered_constant(main, program.node(id));
  }

  const LoweredProgram lowered = lower(program, leaves, main, {.is_careful = true});
  hlo::Values results;
  for (const LoweredProgram::Output& output : lowered.outputs) results.push_back(output.value);
  if (!lowered.failures.empty()) results.push_back(any_of(main, lowered.failures));
  return main.module_text(results);
}

}  // namespace pullback::detail
