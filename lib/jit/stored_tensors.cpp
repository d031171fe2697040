// A function that is traced may keep a tensor in a global, a container or a member, where it would be left with no
// elements.
//
// Such a tensor has more holders than the trace can account for. It becomes one more result, and is filled in when the
// call has run.
#include "jit/trace.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {
namespace {

/// The trace's own hold on each value, and those that derivative rules have.
std::vector<std::uint64_t> expected_holders(const Program& program) {
  std::vector<std::uint64_t> holders(program.size(), 1);
  for (Id id = 0; id < program.size(); ++id) {
    const Node& node = program.node(id);
    if (node.readers.load() == Node::released) continue;
    for (std::size_t i = 0; i < node.input_count; ++i) {
      const Id input = program.find(*node.inputs()[i]);
      if (input != no_id && saves_input(node.saved, i)) ++holders[input];
    }
  }
  return holders;
}

}  // namespace

void note_stored_tensors(Recorded& recorded) {
  Program& program = recorded.program;
  Trace& trace = *recorded.trace;
  const std::vector<std::uint64_t> expected = expected_holders(program);
  for (Id id = 0; id < program.size(); ++id) {
    Node& node = program.node(id);
    const std::uint64_t holders = node.counts.load() & Node::value_bits & ~Node::keeps_own_value;
    if (!is_symbolic(node) || holders <= expected[id] || is_tuple(node)) continue;
    // No graph could lead from the stand-in for a tracked argument back to that argument.
    if (node.tracked && node.input_count == 0 && node.identity() == 0) continue;
    trace.stored.push_back(*Borrowed(&node));
    trace.results.push_back({.value = id});
    program.outputs.push_back(id);
    trace.single_use_because = "stores a tensor outside itself";
  }
}

void fill_stored_tensors(const Trace& trace, std::span<const Tensor> values) {
  const Tensors stored = std::exchange(trace.stored, {});
  values = values.last(stored.size());
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const Node& value = node_of(values[i]);
    ensure_value(value);
    Node& node = node_of(stored[i]);
    // A device gives every result in row-major order.
    node.layout = value.layout;
    node.strides = value.strides;
    share_value(node, value, 0);
    node.become(ValueState::ready);
    // What its rule would read has no elements, so a backward pass must stop here.
    if (node.input_count > 0 && node.readers.exchange(Node::released) != Node::released) release_saved(node);
  }
}

}  // namespace pullback::detail
