#include "program/subprogram.hpp"

#include "autodiff/backward.hpp"
#include "core/layout.hpp"
#include "program/interpret.hpp"

namespace pullback::detail {
namespace {

Flags needed_with_checks(const Program& traced) {
  return needed_for(traced, outputs_and_checks(traced), Flags(traced.size()));
}

/// A node that `variable` or a transform has marked as tracked has no links, and passes no gradient on.
bool passes_gradient(const Node& node) { return node.tracked && node.input_count > 0; }

/// The same values in the order of a subprogram, on the nodes of the trace.
Program pruned(const Program& traced, std::span<const Tensor> captured, Program::Id first_argument) {
  Program program;
  std::vector<Program::Id> places(traced.size(), Program::absent);
  for (Program::Id id = first_argument; id < traced.argument_count; ++id) places[id] = program.append(traced.node(id));
  for (const Tensor& tensor : captured) {
    const Program::Id place = program.append(node_of(tensor));
    if (const Program::Id id = traced.find(node_of(tensor)); id != Program::absent) places[id] = place;
  }
  program.argument_count = program.size();

  const Flags is_needed = needed_with_checks(traced);
  std::vector<Program::Id> inputs;
  for (Program::Id id = 0; id < traced.size(); ++id) {
    if (!is_needed[id] || places[id] != Program::absent) continue;
    inputs.clear();
    for (const Program::Id input : traced.inputs(id)) inputs.push_back(places[input]);
    places[id] = program.append(traced.node(id), inputs);
  }
  for (const Program::Id output : traced.outputs) program.outputs.push_back(places[output]);
  return program;
}

void add_constant(CacheKey& key, Node& node) {
  if (is_symbolic(node) || is_parameter(node.identity()) || has_other_source(std::array{&node}, {})) {
    fail("custom_op",
         "within a loop or a branch, its derivative may use only the tensors that it is given, but it uses ", node,
         ". Make that an input of the op");
  }
  ensure_value(node);
  const auto width = static_cast<std::size_t>(width_of(node.dtype));
  if (node.layout == Layout::uniform && node.size > 0) {
    key.add_bytes(node.data, width);
  } else {
    key.add_bytes(RowMajor(node).elements<std::byte>(), width * static_cast<std::size_t>(node.size));
  }
}

CacheKey signature_of(const Program& program) {
  CacheKey key("subprogram", program.argument_count);
  std::vector<std::uint64_t> ops;
  program.write_signature(ops);
  key.words.insert(key.words.end(), ops.begin(), ops.end());
  for (Program::Id id = 0; id < program.size(); ++id) {
    Node& node = program.node(id);
    const std::uint64_t traits = node.traits.load(std::memory_order_relaxed) & trait::chosen;
    if (id < program.argument_count) {
      key.add(traits);
    } else if (program.is_leaf(id)) {
      key.add(traits << 1 | (node.literal ? 1 : 0));
      add_constant(key, node);
    } else {
      const bool has_name = node.label != nullptr && !node.label->name.empty();
      key.add(traits << 2 | (has_name ? 2 : 0) | (passes_gradient(node) ? 1 : 0));
      if (has_name) key.add_bytes(node.label->name.data(), node.label->name.size());
    }
  }
  return key;
}

}  // namespace

SubprogramPtr Subprogram::of(const Program& traced, std::span<const Tensor> captured, Program::Id first_argument) {
  const Program program = pruned(traced, captured, first_argument);
  return cached(signature_of(program), [&] { return std::make_shared<const Subprogram>(program); });
}

Subprogram::Subprogram(const Program& pruned) {
  for (Program::Id id = 0; id < pruned.size(); ++id) {
    const Node& original = pruned.node(id);
    const bool is_constant = id >= pruned.argument_count && pruned.is_leaf(id);
    Node& node = node_of(program_.kept_.emplace_back(is_constant ? sharing(original) : node_like(original)));
    program_.append(node, pruned.inputs(id));
    if (is_constant) {
      node.literal = original.literal;
      continue;
    }
    node.become(ValueState::symbolic);
    if (pruned.is_leaf(id)) continue;
    node.op = original.op;
    node.attributes = original.attributes;
    node.tracked = passes_gradient(original);
    if (original.identity() == 0) node.label = retain(original.label);
    link(node, program_.operands(id), 0);

    arithmetic += cost_of(node, node.inputs()).arithmetic;
    may_throw = may_throw || node.op->immediate;
    has_users_rule = has_users_rule || node.op->has_users_rule;
    if (node.op->programs == nullptr) continue;
    for (const Subprogram* inner : node.op->programs(node.attributes))
      has_users_rule = has_users_rule || inner->has_users_rule;
  }
  program_.argument_count = pruned.argument_count;
  program_.outputs = pruned.outputs;
}

std::size_t Subprogram::bytes() const {
  std::size_t total = sizeof(Subprogram) + program_.size() * (sizeof(Node) + 64);
  for (Program::Id id = program_.argument_count; id < program_.size(); ++id) {
    const Node& node = program_.node(id);
    if (program_.is_leaf(id) && node.layout != Layout::uniform)
      total += static_cast<std::size_t>(node.size * width_of(node.dtype));
  }
  return total;
}

void gather_captured(const Program& traced, Tensors& captured) {
  NodeMap known;
  for (const Tensor& tensor : captured) known.insert(&node_of(tensor), 0);
  const Flags is_needed = needed_with_checks(traced);
  for (Program::Id id = traced.argument_count; id < traced.size(); ++id) {
    Node& node = traced.node(id);
    if (is_needed[id] && traced.is_leaf(id) && !node.literal && known.find(&node) == NodeMap::absent)
      captured.push_back(*Borrowed(&node));
  }
}

namespace {

/// Its depth says that it stands for the result of an op, so that rules keep selected zeros on the way to it.
Tensor as_stand_in(Tensor symbolic) {
  Node& node = node_of(symbolic);
  node.tracked = is_float(node.dtype);
  node.depth = 1;
  return symbolic;
}

}  // namespace

Tensor stand_in_of(const Shape& shape, DType dtype, Traits traits) {
  Tensor made = symbolic_tensor(shape, dtype);
  node_of(made).traits = traits & trait::chosen;
  return as_stand_in(std::move(made));
}

Tensor stand_in_like(const Node& node) {
  Tensor made = node_like(node);
  node_of(made).become(ValueState::symbolic);
  return as_stand_in(std::move(made));
}

Tensors stand_ins_for(const Subprogram& subprogram) {
  Tensors stand_ins;
  for (std::size_t i = 0; i < subprogram.argument_count(); ++i)
    stand_ins.push_back(stand_in_like(subprogram.argument(i)));
  return stand_ins;
}

SubprogramPtr trace_subprogram(const Tensors& stand_ins, const std::function<Tensors()>& function) {
  const ModeScope plain({});
  Tracer tracer(Tracer::Unreached::left_out);
  tracer.allow_short_cuts();
  for (const Tensor& stand_in : stand_ins) tracer.add_argument(stand_in);
  const Tensors outputs = function();
  return Subprogram::of(std::move(tracer).finish_unlinked(outputs), {});
}

Flags values_reached(const Subprogram& subprogram, const Flags& arguments, Dependence dependence) {
  const Program& program = subprogram.program();
  Flags is_reached = arguments;
  is_reached.resize(program.size());
  for (Program::Id id = program.argument_count; id < program.size(); ++id) {
    if (dependence == Dependence::differentiable && !program.node(id).tracked) continue;
    is_reached[id] = std::ranges::any_of(program.inputs(id), [&](Program::Id input) { return is_reached[input]; });
  }
  return is_reached;
}

Flags outputs_reached(const Subprogram& subprogram, const Flags& arguments, Dependence dependence) {
  const Flags values = values_reached(subprogram, arguments, dependence);
  Flags outputs;
  for (const Program::Id id : subprogram.program().outputs) outputs.push_back(values[id]);
  return outputs;
}

}  // namespace pullback::detail
