// The user's graph is copied onto leaves that have no elements, and `backward` is called on the copy under a tracer. So
// the equations come from the rules that really run, and nothing is computed. The middle of a very large graph is
// replaced by an op that only keeps the two ends connected.
#include "inspect/derivation.hpp"

#include <algorithm>
#include <unordered_set>

#include "autodiff/gradient_table.hpp"
#include "inspect/recurrences.hpp"
#include "ops/support/results.hpp"
#include "program/interpret.hpp"
#include "program/tracer.hpp"

namespace pullback::detail {
namespace {

Tensor valueless_copy(const Node& leaf) {
  Tensor copy = node_like(leaf);
  Node& node = node_of(copy);
  node.remove(trait::chosen);
  node.tracked = leaf.tracked;
  node.literal = leaf.literal;
  if (leaf.literal) {
    node.small_value = leaf.small_value;
    node.data = node.small_value.data();
  } else {
    node.become(ValueState::symbolic);
  }
  return copy;
}

constexpr std::size_t most_ops_in_full = std::size_t{1} << 15;

Tensor stand_in(Inputs inputs, const Shape& shape, DType dtype);

// Stands for ops that are left out, and for their rules. It never runs.
constexpr Op left_out_op{
    .name = "left_out",
    .shape = [](Node& result, Inputs) { result.dtype = result.attributes.as<DType>(); },
    .derivative =
        [](const RuleInputs& r) {
          return stand_in(std::array{&node_of(r.g)}, r.wanted_shape(), r.node.inputs()[r.wanted]->dtype);
        },
};

Tensor stand_in(Inputs inputs, const Shape& shape, DType dtype) {
  return run(use<left_out_op>(), inputs, Attributes::of(dtype), &shape);
}

/// Applies the ops of a graph again, to leaves that have no elements.
class ValuelessGraph {
 public:
  ValuelessGraph(const Tensor& result, std::size_t end_ops, Tracer& tracer)
      : graph_(Program::capture(result)), tracer_(tracer), copies_(graph_.size()) {
    std::vector<Id> ops;
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!graph_.is_leaf(id)) ops.push_back(id);
    }
    if (ops.size() > std::max(most_ops_in_full, 2 * end_ops)) skipped = ops.size() - 2 * end_ops;
    const std::span middle = std::span(ops).subspan(skipped > 0 ? end_ops : 0, skipped);
    needs_.resize(graph_.size(), skipped > 0 ? Need::none : Need::wanted);
    if (skipped > 0) {
      want(std::span(ops).first(end_ops));
      want(std::span(ops).last(end_ops));
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (skipped > 0 && id == middle.front()) skip(middle);
      if (needs_[id] == Need::none || copies_[id] != nullptr) continue;
      const Node& node = graph_.node(id);
      std::vector<Node*> inputs;
      for (const Id input : graph_.inputs(id)) inputs.push_back(copies_[input]);
      keep(id, copy_of(node, inputs));
    }
  }

  std::size_t skipped = 0;
  std::vector<Node*> kept;  ///< The copies, of which the result's is the last.
  std::vector<const Node*> originals;

 private:
  using Id = Program::Id;

  // What the ends read is wanted, and what the middle reads of that goes into the op that stands for it.
  enum class Need : std::uint8_t { none, wanted, joined };

  static Tensor copy_of(const Node& node, Inputs inputs) {
    if (inputs.empty()) return valueless_copy(node);
    const bool has_lost_tuple = result_number(node) && !is_tuple(*inputs[0]);
    if (has_lost_tuple) return stand_in(inputs, node.shape, node.dtype);
    return run(*node.op, inputs, node.attributes, &node.shape);
  }

  void want(std::span<const Id> ops) {
    for (const Id op : ops) {
      needs_[op] = Need::wanted;
      for (const Id input : graph_.inputs(op)) needs_[input] = Need::wanted;
    }
  }

  void keep(Id id, const Tensor& copy) {
    const Node& original = graph_.node(id);
    Node& own = *Access::node(copy);
    copies_[id] = &own;
    kept.push_back(&own);
    originals.push_back(&original);
    own.label = retain(original.label);
    tracer_.id_of(own);
  }

  void skip(std::span<const Id> middle) {
    std::vector<Node*> joined;
    for (const Id op : middle) {
      for (const Id input : graph_.inputs(op)) {
        if (needs_[input] != Need::wanted || (!graph_.is_leaf(input) && copies_[input] == nullptr)) continue;
        if (copies_[input] == nullptr) keep(input, valueless_copy(graph_.node(input)));
        joined.push_back(copies_[input]);
        needs_[input] = Need::joined;
      }
    }
    const Tensor all = joined.empty() ? valueless_copy(graph_.node(middle.back())) : stand_in(joined, {}, f64);
    for (const Id op : middle) {
      if (needs_[op] != Need::none)
        keep(op, stand_in(std::array{&node_of(all)}, graph_.node(op).shape, graph_.node(op).dtype));
    }
  }

  Program graph_;
  Tracer& tracer_;
  std::vector<Node*> copies_;
  std::vector<Need> needs_;
};

}  // namespace

Derivation::Derivation(const Tensor& loss, std::size_t end_ops) : graph(with_calls_expanded(loss)) {
  const ModeScope plain({});
  Tracer tracer(Tracer::Unreached::symbolic, Recurrences());
  const ValuelessGraph replay(graph, end_ops, tracer);
  skipped = replay.skipped;
  result = tracer.id_of(*replay.kept.back());
  if (replay.kept.back()->tracked && loss.size() == 1) {
    const Gradients all = (*Borrowed(replay.kept.back())).backward({.keep_graph = true});
    std::unordered_set<std::uint64_t> seen;
    for (Node* leaf : replay.kept) {
      const Tensor gradient = seen.insert(leaf->identity()).second ? GradientTable::find(all, *leaf) : Tensor();
      if (gradient.defined()) gradients.push_back({tracer.id_of(*leaf), tracer.id_of(node_of(gradient))});
    }
  }
  const std::vector<Program::Id> whole_gradients = tracer.gradients();
  program = std::move(tracer).finish({});
  originals.resize(program.size());
  is_gradient.resize(program.size());
  for (std::size_t i = 0; i < replay.kept.size(); ++i) originals[program.find(*replay.kept[i])] = replay.originals[i];
  for (const Program::Id id : whole_gradients) is_gradient[id] = true;
}

}  // namespace pullback::detail
