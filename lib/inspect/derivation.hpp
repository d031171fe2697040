// A graph and its backward pass, rebuilt without values by the real ops and the real derivative rules.
#pragma once

#include <vector>

#include "core/node_map.hpp"
#include "core/op.hpp"

namespace pullback::detail {

class Derivation final : private Recorder {
 public:
  /// Each comes after its inputs, and the forward pass before the backward.
  struct Value {
    Tensor tensor;
    const Node* original = nullptr;     ///< The node of the user's graph that this copies, if any.
    std::vector<std::size_t> inputs{};  ///< None for a leaf. For a fused op, only the value that it is written as.
    bool fused = false;
    bool backward = false;
    bool is_gradient = false;  ///< It is the whole gradient of some forward value.

    const Node& node() const { return *Access::node(tensor); }
  };

  struct Gradient {
    std::size_t of;
    std::size_t value;
  };

  /// There is a backward pass only if `result` is tracked and has one element. Of a very large graph, only the first
  /// and last `end_ops` are rebuilt, and one op stands for all between.
  Derivation(const Tensor& result, std::size_t end_ops);

  /// How many ops that one stands for.
  std::size_t skipped() const { return skipped_; }

  const std::vector<Value>& values() const { return values_; }
  std::size_t result() const { return result_; }
  /// One for each parameter and variable, in the order that the forward pass meets them.
  const std::vector<Gradient>& gradients() const { return gradients_; }
  std::size_t index_of(const Node& node) const { return index_of_.find(&node); }

 private:
  void record(Node& result, Inputs inputs) override;
  void differentiating(const Node* node, const Node* gradient) override;

  void replay(const Tensor& result, std::size_t end_ops);
  void differentiate();
  std::size_t add(Value value);
  std::size_t find_or_add(Node& node);

  std::vector<Value> values_;
  NodeMap index_of_;
  std::size_t result_ = 0;
  std::size_t skipped_ = 0;
  std::vector<Gradient> gradients_;
  bool backward_ = false;
};

}  // namespace pullback::detail
