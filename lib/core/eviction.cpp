// Frees the values that part of a graph saved, and makes them again when a derivative rule reads one.
//
// The graph keeps its structure, so the backward pass is the very same walk. A node that can be made again holds the
// values of those of its inputs that cannot, until its own rule has run. Nothing before it needs them after that.
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "core/failure.hpp"
#include "core/op.hpp"
#include "pullback/recompute.hpp"

namespace pullback::detail {
namespace {

/// The ops under `root` that nothing else can reach, each before its inputs.
std::vector<Node*> private_ancestors(Node& root) {
  std::unordered_map<const Node*, std::uint64_t> accounted;
  std::vector<Node*> found{&root};
  for (std::size_t next = 0; next < found.size(); ++next) {
    const Node& node = *found[next];
    for (std::size_t i = 0; i < node.input_count; ++i) {
      Node& input = *node.inputs()[i];
      std::uint64_t& shares = accounted[&input];
      shares += share_in_input(node.saved, i);
      const bool is_intact = input.input_count > 0 && input.readers.load() == 0;
      if (is_intact && shares == (input.counts.load() & ~Node::keeps_own_value)) found.push_back(&input);
    }
  }
  return found;
}

bool has_value(const Node& node) { return node.literal || (node.counts.load() & Node::value_bits) != 0; }

void evict_under(Node& root) {
  const std::vector<Node*> nodes = private_ancestors(root);
  std::unordered_set<const Node*> repeatable;
  for (std::size_t n = nodes.size(); n-- > 1;) {
    Node& node = *nodes[n];
    Reads needed = 0;
    bool can_repeat = !node.op->is_call;
    for (std::size_t i = 0; i < node.input_count; ++i) {
      if (repeatable.contains(node.inputs()[i])) continue;
      can_repeat = can_repeat && has_value(*node.inputs()[i]);
      needed |= static_cast<Reads>(1U << std::min<std::size_t>(i, 3));
    }
    if (!can_repeat) continue;
    for (std::size_t i = 0; i < node.input_count; ++i) {
      if (saves_input(needed, i) && !saves_input(node.saved, i)) retain(node.inputs()[i]);
    }
    node.saved |= needed;
    repeatable.insert(&node);
    free_value(node);
    node.become(ValueState::evicted);
  }
}

/// Keeps the values that one restoration reads and makes, and afterwards frees those that no rule wants.
class Restoration {
 public:
  Restoration() = default;
  Restoration(const Restoration&) = delete;
  Restoration& operator=(const Restoration&) = delete;
  ~Restoration() {
    for (Node* node : held_) release(node);
  }

  void run(Node& root) {
    std::vector<std::pair<Node*, std::size_t>> stack{{&root, 0}};
    while (!stack.empty()) {
      auto& [node, next] = stack.back();
      if (next == node->input_count) {
        remake(*node);
        stack.pop_back();
      } else if (Node& input = *node->inputs()[next++]; !hold(input)) {
        if (input.input_count == 0)
          fail("backward", "an earlier backward() released this graph, so ", root,
               " cannot be recomputed. Pass {.keep_graph = true} to that call");
        stack.emplace_back(&input, 0);
      }
    }
  }

 private:
  bool hold(Node& node) {
    if (node.literal) return true;
    if (node.is(ValueState::evicted) || !retain_if_held(node)) return false;
    held_.push_back(&node);
    ensure_value(node);
    return true;
  }

  void remake(Node& node) {
    free_value(node);
    compute(node, node.inputs());
    retain(held_.emplace_back(&node));
    node.become(ValueState::ready);
  }

  std::vector<Node*> held_;
};

}  // namespace

void restore(const Node& node) {
  // Ops that were put off may hold the last part's values.
  if (modes.recorder != nullptr) modes.recorder->flush();
  static std::recursive_mutex& mutex = *new std::recursive_mutex;
  const std::lock_guard lock(mutex);
  // A node's value is not part of what it is, so it may be filled in through any reference.
  if (node.is(ValueState::evicted)) Restoration().run(const_cast<Node&>(node));
}

Tensor call_without_saving(const std::function<Tensor()>& function) {
  if (!modes.tracking) return function();
  Tensor result = modes.recorder != nullptr ? modes.recorder->call_for_recomputing(function) : function();
  Node& root = node_of(result, "recompute");
  if ((root.counts.load() & ~Node::keeps_own_value) == Node::one_holder && root.readers.load() == 0) evict_under(root);
  return result;
}

}  // namespace pullback::detail
