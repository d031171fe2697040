// The reverse pass: orders the graph under a result, and runs each op's derivative rule.
#pragma once

#include <cstdint>
#include <pullback/detail/pool_allocator.hpp>
#include <span>
#include <string_view>

#include "autodiff/cotangent.hpp"
#include "core/node_map.hpp"
#include "core/op.hpp"

namespace pullback::detail {

/// One pass from one result, or from several. All its state is here, so threads can walk through the same nodes at
/// once.
class Walk {
 public:
  struct Entry {
    Node* node;
    std::uint32_t first_input;  ///< Where its inputs' steps are listed.
    bool is_target;
    bool leads_to_target;
    Cotangent gradient{};
  };
  static constexpr std::uint32_t no_step = UINT32_MAX;

  /// Finds the paths from `root` down to `targets`, or to every parameter and variable if there are none.
  /// Any snapshot of a parameter stands for all its snapshots.
  Walk(Node& root, Inputs targets) : Walk(std::array{&root}, targets) {}
  Walk(Inputs roots, Inputs targets);

  /// Afterwards each target holds its gradient, which is empty if it is 0.
  void run(const Tensor& seed, bool keep_graph, std::string_view caller) { run({&seed, 1}, keep_graph, caller); }
  /// With a seed for each root.
  void run(std::span<const Tensor> seeds, bool keep_graph, std::string_view caller);

  /// The step of root number `i`, or `no_step` if that leads to no target.
  std::uint32_t root_step(std::size_t i) const { return input_steps_[i]; }

  /// Inputs come before their consumers.
  std::span<Entry> steps() { return steps_; }

  /// For a step that leads to a target: the step of its input `i`, or `no_step` if that leads to none.
  std::uint32_t input_step(const Entry& step, std::size_t i) const { return input_steps_[step.first_input + i]; }

 private:
  void order(Inputs roots, std::uint32_t depth);
  std::uint32_t finish(Node& node, std::uint32_t first_input);
  bool is_target(const Node& node) const;
  void pull_back(const Entry& step, const Tensor& gradient, std::span<const Tensor> of_results = {});
  /// Deals with pieces that are better not put together here. Returns whether that leaves nothing.
  bool pass_pieces_on(Entry& step, bool keep_graph, std::string_view caller);

  PoolVector<Entry> steps_;
  PoolVector<std::uint32_t> input_steps_;
  NodeMap step_of_;  ///< Only for nodes with several consumers: no other can be met twice.
  PoolVector<const Node*> inner_targets_;
  PoolVector<std::uint64_t> leaf_targets_;
  bool all_leaves_;
  std::uint32_t least_depth_ = 0;  ///< No target lies below a node that is shallower than this.
};

/// For rules, which pass gradients on with their selected zeros: the gradient that reaches each target when each result
/// has its seed. The graph is kept. A result whose seed is undefined is left out. No target may have an identity.
std::vector<Cotangent> pulled_back(std::span<const Tensor> results, std::span<const Tensor> seeds,
                                   std::span<const Tensor> targets);

}  // namespace pullback::detail
