#include "inspect/derivation.hpp"

#include <algorithm>
#include <unordered_set>

#include "autodiff/gradient_table.hpp"
#include "graph/captured_graph.hpp"

namespace pullback::detail {
namespace {

Tensor valueless_copy(const Node& leaf) {
  Tensor copy = new_node(nullptr, leaf.shape, leaf.dtype);
  Node& node = node_of(copy);
  node.size = leaf.size;
  node.layout = leaf.layout;
  if (leaf.layout != Layout::contiguous) node.strides = leaf.strides;
  node.tracked = leaf.tracked;
  node.literal = leaf.literal;
  if (leaf.literal) {
    node.small_value = leaf.small_value;
    node.data = node.small_value.data();
  } else {
    node.pending = Node::symbolic;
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
        [](const Rule& r) {
          return stand_in(std::array{&node_of(r.g)}, r.wanted_shape(), r.node.inputs()[r.wanted]->dtype);
        },
};

Tensor stand_in(Inputs inputs, const Shape& shape, DType dtype) {
  return run(left_out_op, inputs, Attributes::of(dtype), &shape);
}

}  // namespace

Derivation::Derivation(const Tensor& result, std::size_t end_ops) {
  const ModeScope scope({.recorder = this});
  replay(result, end_ops);
  if (result.tracked() && result.size() == 1) differentiate();
}

void Derivation::replay(const Tensor& result, std::size_t end_ops) {
  const CapturedGraph captured({&result, 1});
  const auto order = captured.order();
  std::vector<const Node*> ops;
  for (const auto vertex : order) {
    if (captured.node(vertex).input_count > 0) ops.push_back(&captured.node(vertex));
  }
  if (ops.size() > std::max(most_ops_in_full, 2 * end_ops)) skipped_ = ops.size() - 2 * end_ops;
  const std::span middle = std::span(ops).subspan(skipped_ > 0 ? end_ops : 0, skipped_);

  // What the ends read is wanted, and what the middle reads of that goes into the op that stands for it.
  enum class Need : std::uint8_t { none, wanted, joined };
  std::vector<Need> needs(captured.size(), skipped_ > 0 ? Need::none : Need::wanted);
  for (std::size_t i = 0; skipped_ > 0 && i < ops.size(); i += i + 1 == end_ops ? skipped_ + 1 : 1) {
    needs[captured.vertex(*ops[i])] = Need::wanted;
    for (const Node* input : ops[i]->inputs()) needs[captured.vertex(*input)] = Need::wanted;
  }
  std::vector<Node*> copies(captured.size());
  const auto keep = [&](const Node& node, const Tensor& copy) {
    Node* const own = copies[captured.vertex(node)] = Access::node(copy);
    own->label = retain(node.label);
    result_ = find_or_add(*own);
    values_[result_].original = &node;
  };
  const auto skip_middle = [&] {
    std::vector<Node*> joined;
    for (const Node* op : middle) {
      for (const Node* input : op->inputs()) {
        const auto vertex = captured.vertex(*input);
        if (needs[vertex] != Need::wanted || (input->input_count > 0 && copies[vertex] == nullptr)) continue;
        if (copies[vertex] == nullptr) keep(*input, valueless_copy(*input));
        joined.push_back(copies[vertex]);
        needs[vertex] = Need::joined;
      }
    }
    const Tensor start = valueless_copy(*middle.back());
    const Tensor all = joined.empty() ? start : stand_in(joined, {}, f64);
    for (const Node* op : middle) {
      if (needs[captured.vertex(*op)] != Need::none)
        keep(*op, stand_in(std::array{&node_of(all)}, op->shape, op->dtype));
    }
  };
  for (const auto vertex : order) {
    const Node& node = captured.node(vertex);
    if (skipped_ > 0 && &node == middle.front()) skip_middle();
    if (needs[vertex] == Need::none || copies[vertex] != nullptr) continue;
    std::vector<Node*> inputs;
    for (const Node* input : node.inputs()) inputs.push_back(copies[captured.vertex(*input)]);
    keep(node, inputs.empty() ? valueless_copy(node) : run(*node.op, inputs, node.attributes, &node.shape));
  }
}

void Derivation::differentiate() {
  const std::size_t forward_values = values_.size();
  backward_ = true;
  const Gradients gradients = Tensor(values_[result_].tensor).backward({.keep_graph = true});
  std::unordered_set<std::uint64_t> seen;
  for (std::size_t leaf = 0; leaf < forward_values; ++leaf) {
    const Node& node = values_[leaf].node();
    const Tensor* gradient = GradientTable::find(gradients, node);
    if (gradient != nullptr && seen.insert(node.identity()).second)
      gradients_.push_back({leaf, find_or_add(node_of(*gradient))});
  }
}

void Derivation::record(Node& result, Inputs inputs) {
  leave_symbolic(result, inputs);
  Value value{.tensor = *Borrowed(&result)};
  for (Node* input : inputs) value.inputs.push_back(find_or_add(*input));
  if (result.op->notation.expansion != nullptr) {
    value.inputs = {find_or_add(node_of(expanded(result, inputs)))};
    value.fused = true;
  }
  add(std::move(value));
}

void Derivation::differentiating(const Node* /*node*/, const Node* gradient) {
  const std::uint32_t index = gradient == nullptr ? NodeMap::absent : index_of_.find(gradient);
  if (index != NodeMap::absent) values_[index].is_gradient = true;
}

std::size_t Derivation::add(Value value) {
  value.backward = backward_;
  index_of_.insert(&value.node(), static_cast<std::uint32_t>(values_.size()));
  values_.push_back(std::move(value));
  return values_.size() - 1;
}

std::size_t Derivation::find_or_add(Node& node) {
  const std::uint32_t index = index_of_.find(&node);
  return index != NodeMap::absent ? index : add({.tensor = *Borrowed(&node)});
}

}  // namespace pullback::detail
