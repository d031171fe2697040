#include "solve/closed_function.hpp"

#include "ops/shapes/views.hpp"
#include "program/interpret.hpp"
#include "transform/traced_function.hpp"

namespace pullback::detail {

// The solvers differentiate it even where their caller tracks nothing.
ClosedFunction ClosedFunction::of(std::string_view caller, const std::function<Tensor(const Tensors&)>& function,
                                  const Tensors& arguments) {
  ClosedFunction closed;
  {
    const ModeGuard tracking(modes.tracking, true);
    Tensors stand_ins;
    for (const Tensor& like : arguments)
      stand_ins.push_back(stand_in_of(like.shape(), like.dtype(), node_of(like).traits));
    Program traced;
    {
      FunctionTrace trace(caller, stand_ins, FunctionTrace::Runs::once);
      const Tensor result = function(stand_ins);
      if (!is_float(node_of(result, caller).dtype))
        fail(caller, "the function must give floats, but gave ", result.dtype(), " ", node_of(result));
      traced = trace.finish({result}, 1);
    }
    gather_captured(traced, closed.captured);
    closed.program = Subprogram::of(traced, closed.captured);
  }
  for (Tensor& tensor : closed.captured) {
    if (!modes.tracking && tensor.tracked()) tensor = tensor.detach();
  }
  return closed;
}

Tensor ClosedFunction::operator()(Tensors arguments, std::span<const Tensor> others) const {
  arguments.insert(arguments.end(), others.begin(), others.end());
  return interpret_with_checks(program->program(), std::move(arguments))[0];
}

bool ClosedFunction::is_elementwise() const {
  Flags first(program->argument_count());
  first[0] = true;
  const Flags is_reached = values_reached(*program, first, Dependence::any);
  const Program& ops = program->program();
  for (Program::Id id = ops.argument_count; id < ops.size(); ++id) {
    if (!is_reached[id]) continue;
    const Node& node = ops.node(id);
    if (!is_pointwise(*node.op) && node.op->view != same_view && !node.op->is_check) return false;
  }
  return true;
}

bool ClosedFunction::uses_first_argument() const {
  Flags first(program->argument_count());
  first[0] = true;
  return values_reached(*program, first, Dependence::any)[program->program().outputs[0]];
}

}  // namespace pullback::detail
