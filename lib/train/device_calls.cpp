#include "train/device_calls.hpp"

#include "core/layout.hpp"

namespace pullback::detail {

LeafValues DeviceTrace::leaves(const JitArguments& arguments) const {
  LeafValues values = constants;
  bind_leaves(*trace, arguments, values);
  return values;
}

bool DeviceTrace::is_like(const DeviceTrace& other) const {
  const auto are_equal = [](const Tensor& a, const Tensor& b) {
    return a.defined() == b.defined() && (!a.defined() || have_same_elements(node_of(a), node_of(b)));
  };
  return program == other.program && std::ranges::equal(constants, other.constants, are_equal);
}

DeviceTrace DeviceCalls::trace(const JitArguments& arguments, const TracedFunction& function, const DeviceRole& role) {
  const Recorded recorded = record_call(arguments, function, {.is_for_device = true});
  std::shared_ptr<DeviceProgram> program = programs_.serving(recorded, backend_, role);

  LeafValues constants(recorded.program.size());
  for (Id id = 0; id < recorded.program.size(); ++id) {
    if (recorded.is_constant[id]) constants[id] = *Borrowed(&recorded.program.node(id));
  }
  return {recorded.trace, std::move(constants), std::move(program)};
}

std::optional<PoolVector<Tensor>> DeviceCalls::call(std::span<const Tensor> batch, const OfBatch& function) {
  JitArguments arguments;
  DeviceRole role;
  for (const Tensor& tensor : batch) {
    role.batch_leaves.push_back(static_cast<Id>(role.batch_leaves.size()));
    arguments(tensor);
  }
  const auto on_stand_ins = [&](const Tensor* stand_ins, JitResults& results) {
    function({stand_ins, batch.size()}, results);
  };
  const DeviceTrace traced = trace(arguments, on_stand_ins, role);
  return call_on_device(*traced.program, *traced.trace, arguments, traced.leaves(arguments));
}

}  // namespace pullback::detail
