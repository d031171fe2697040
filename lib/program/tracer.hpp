// Makes a program from the ops that a thread applies to tensors which have shapes but no elements.
#pragma once

#include "core/op.hpp"
#include "program/program.hpp"

namespace pullback::detail {

/// It is the thread's recorder while it lives.
class Tracer final : private Recorder {
 public:
  using Id = Program::Id;

  /// What becomes of an op that no argument reaches.
  enum class Unreached {
    left_out,  ///< It runs as it would have, and the program sees its result as a leaf.
    computed,  ///< It runs, and is part of the program too.
    symbolic,  ///< It is traced like any other.
  };

  /// A fused op that `expands` accepts comes after the simpler ops that it stands for.
  explicit Tracer(Unreached unreached, bool (*expands)(const Op&) = nullptr)
      : unreached_(unreached), expands_(expands), outer_(modes.recorder), recording_(modes.recorder, this) {}

  /// They must all be made before any op is applied.
  Tensor argument(const Shape& shape, DType dtype);

  /// A node that it has not met becomes a leaf.
  Id id_of(Node& node);

  /// The values that were the whole gradient of another in a backward pass.
  const std::vector<Id>& gradients() const { return gradients_; }

  /// Afterwards every op's node is linked to its inputs, tracked or not.
  Program finish(std::span<const Tensor> outputs) &&;

 private:
  void record(Node& result, Inputs inputs) override;
  void differentiating(const Node* node, const Node* gradient) override;
  void assigning(const std::shared_ptr<Cell>& cell) override;
  void flush() override;

  bool is_reached(const Node& node) const;
  Id keep(Node& node, std::span<const Id> inputs = {}, bool is_expanded = false);

  Unreached unreached_;
  bool (*expands_)(const Op&);
  Recorder* outer_;
  ModeGuard<Recorder*> recording_;
  Program program_;
  std::vector<Id> gradients_;
  PoolVector<std::pair<Node*, std::size_t>> unlinked_;  // With its number of inputs, which are in the next list.
  PoolVector<Node*> unlinked_inputs_;
};

bool has_expansion(const Op& op);
/// The value of each of the op's results, in simpler ops.
std::vector<Tensor> expansion_of(const Node& result, Inputs inputs);

/// The same graph, with the ops that each replayed call stands for. If there are any, no op has elements.
Tensor with_calls_expanded(const Tensor& root);

}  // namespace pullback::detail
