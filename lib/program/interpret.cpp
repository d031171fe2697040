#include "program/interpret.hpp"

#include <algorithm>
#include <unordered_map>

#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"
#include "program/tracer.hpp"

namespace pullback::detail {
namespace {

Traits chosen_traits_of(const Node& node) { return node.traits.load(std::memory_order_relaxed) & trait::chosen; }

bool needs_copy(const Node& traced, const Node& given) {
  if (given.layout == Layout::contiguous || given.layout == traced.layout) return false;
  return traced.layout != Layout::strided;
}

/// The last op to read each value, after which it is freed.
std::vector<Program::Id> last_readers(const Program& program, const Flags& is_applied,
                                      std::span<const Program::Id> wanted) {
  std::vector<Program::Id> readers(program.size());
  for (Program::Id id = 0; id < program.size(); ++id) {
    if (!is_applied[id]) continue;
    for (const Program::Id input : program.inputs(id)) readers[input] = id;
  }
  for (const Program::Id id : wanted) readers[id] = Program::absent;
  return readers;
}

}  // namespace

Tensor with_traits_of(const Node& like, Tensor value) {
  if (chosen_traits_of(node_of(value)) == chosen_traits_of(like)) return value;
  Tensor own = depend(value, value);
  set_chosen_traits(node_of(own), like.traits);
  return own;
}

Applied apply_unchanged(const Program& program, Program::Id id, std::span<const Tensor> inputs) {
  PoolVector<Node*> nodes = nodes_of(inputs);
  PoolVector<Tensor> copies;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (needs_copy(*program.operands(id)[i], *nodes[i]))
      nodes[i] = &node_of(copies.emplace_back(contiguous(inputs[i])));
  }
  return {run_again(program.node(id), nodes)};
}

Flags needed_for(const Program& program, std::span<const Program::Id> wanted, const Flags& is_known) {
  Flags is_needed(program.size());
  for (const Program::Id id : wanted) is_needed[id] = true;
  for (Program::Id id = program.size(); id-- > 0;) {
    if (!is_needed[id] || is_known[id]) continue;
    for (const Program::Id input : program.inputs(id)) is_needed[input] = true;
  }
  return is_needed;
}

Tensors interpret(const Program& program, Tensors known, std::span<const Program::Id> wanted, const OpRule& rule) {
  Tensors values = std::move(known);
  values.resize(program.size());
  Flags is_known(program.size());
  for (Program::Id id = 0; id < program.size(); ++id) is_known[id] = values[id].defined();
  Flags is_applied = needed_for(program, wanted, is_known);
  for (Program::Id id = 0; id < program.size(); ++id) is_applied[id] = is_applied[id] && !is_known[id];
  const std::vector<Program::Id> last_reader = last_readers(program, is_applied, wanted);

  const bool is_tracking = modes.tracking;
  std::unordered_map<Program::Id, Tensors> results;  // Of the tuples that the rule did not make.
  PoolVector<Tensor> inputs;
  for (Program::Id id = 0; id < program.size(); ++id) {
    if (!is_applied[id]) continue;
    Node& node = program.node(id);
    if (program.is_leaf(id)) {
      values[id] = *Borrowed(&node);
      continue;
    }
    const ModeGuard tracking(modes.tracking, is_tracking && node.tracked && node.depth > 0);
    if (const auto tuple = results.find(program.inputs(id)[0]); tuple != results.end()) {
      const Tensor& result = tuple->second[*result_number(node)];
      values[id] = with_traits_of(node, modes.tracking ? result : result.detach());
    } else {
      for (const Program::Id input : program.inputs(id)) inputs.push_back(values[input]);
      Applied applied = rule ? rule(id, inputs) : apply_unchanged(program, id, inputs);
      inputs.clear();
      values[id] = std::move(applied.value);
      if (!values[id].defined()) results.emplace(id, std::move(applied.results));
    }
    for (const Program::Id input : program.inputs(id)) {
      if (last_reader[input] != id) continue;
      values[input] = {};
      results.erase(input);
    }
  }
  Tensors found;
  found.reserve(wanted.size());
  for (const Program::Id id : wanted) found.push_back(values[id]);
  return found;
}

std::vector<Program::Id> outputs_and_checks(const Program& program) {
  std::vector<Program::Id> ids = program.outputs;
  for (Program::Id id = 0; id < program.size(); ++id) {
    if (!program.is_leaf(id) && program.node(id).op->is_check) ids.push_back(id);
  }
  return ids;
}

Tensors interpret_with_checks(const Program& program, Tensors arguments, const OpRule& rule) {
  Tensors found = interpret(program, std::move(arguments), outputs_and_checks(program), rule);
  found.resize(program.outputs.size());
  return found;
}

Tensor with_calls_expanded(const Tensor& root) {
  const Program graph = Program::capture(root);
  const auto is_call = [&](Program::Id id) { return !graph.is_leaf(id) && graph.node(id).op->is_call; };
  if (std::none_of(vertices(graph).first, vertices(graph).second, is_call)) return root;
  const ModeScope plain({});
  const Tracer valueless(Tracer::Unreached::symbolic);
  const auto expanding_calls = [&](Program::Id id, std::span<const Tensor> inputs) -> Applied {
    const Node& node = graph.node(id);
    return is_call(id) ? Applied{node.op->expansion(node, inputs)} : apply_unchanged(graph, id, inputs);
  };
  return interpret(graph, {}, graph.outputs, expanding_calls)[0];
}

}  // namespace pullback::detail
