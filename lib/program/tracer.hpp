// Makes a program from the ops that a thread applies to tensors which have shapes but no elements.
#pragma once

#include "core/op.hpp"
#include "program/program.hpp"

namespace pullback::detail {

/// An untracked tensor that will never have elements.
Tensor symbolic_tensor(const Shape& shape, DType dtype);

/// It is the thread's recorder while it lives.
class Tracer final : private Recorder {
 public:
  using Id = Program::Id;

  /// What becomes of an op that no argument reaches.
  enum class Unreached {
    left_out,  ///< It runs as it would have, and the program sees its result as a leaf.
    computed,  ///< It runs, and is part of the program too.
    symbolic,  ///< It is traced like any other.
    deferred,  ///< It is traced, for a branch that may never run. But one that is free and cannot fail is left out.
  };

  /// Gives the results of an op from simpler ones, or nothing if the op is to stay as it is.
  using Expander = std::function<std::optional<Tensors>(const Node& result, Inputs inputs)>;

  /// An op that `expander` expands comes after the simpler ops that it stands for.
  explicit Tracer(Unreached unreached, Expander expander = {})
      : unreached_(unreached),
        expander_(std::move(expander)),
        outer_(modes.recorder),
        recording_(modes.recorder, this) {}

  /// They must all be made before any op is applied.
  Tensor argument(const Shape& shape, DType dtype) { return add_argument(symbolic_tensor(shape, dtype)); }
  /// Makes an argument of the caller's own tensor, which has no elements.
  Tensor add_argument(Tensor symbolic);

  /// Rules may then take the short cuts that they take when nothing watches them.
  void allow_short_cuts() { watches_ = false; }

  /// From now on, an assignment to a parameter or buffer calls this, which throws.
  void on_assignment(std::function<void()> refuse) { refuse_assignment_ = std::move(refuse); }

  /// From now on, this is called in place of the ops of a composite. It must apply them.
  void on_composite(std::function<Tensor(const Composite&)> call) { call_composite_ = std::move(call); }

  /// Whether the node is an argument, or the result of an op that was applied while the tracer lived.
  bool has_made(const Node& node) const;

  /// A node that it has not met becomes a leaf.
  Id id_of(Node& node);

  /// The values that were the whole gradient of another in a backward pass.
  const std::vector<Id>& gradients() const { return gradients_; }

  /// Afterwards every op's node is linked to its inputs, tracked or not.
  Program finish(std::span<const Tensor> outputs) &&;
  /// `finish`, but the nodes stay as they are.
  Program finish_unlinked(std::span<const Tensor> outputs) &&;

 private:
  void record(Node& result, Inputs inputs) override;
  void differentiating(const Node* node, const Node* gradient) override;
  void assigning(const std::shared_ptr<Cell>& cell) override;
  void flush() override;
  Tensor call_composite(const Composite& composite) override;
  bool watches() const override { return watches_; }
  bool is_for_transform() const override { return true; }
  bool is_for_equations() const override { return unreached_ == Unreached::symbolic; }
  bool is_for_export() const override;
  bool prefers_ops_to_constants() const override { return unreached_ == Unreached::computed; }
  bool defers_checks() const override;

  bool is_reached(const Node& node) const;
  bool is_traced(const Node& result, Inputs inputs) const;
  void leave_out(Node& result, Inputs inputs);

  Unreached unreached_;
  Expander expander_;
  Recorder* outer_;
  ModeGuard<Recorder*> recording_;
  bool watches_ = true;
  std::function<void()> refuse_assignment_;
  std::function<Tensor(const Composite&)> call_composite_;
  Program program_;
  NodeMap left_out_;
  std::vector<Id> gradients_;
  PoolVector<std::pair<Node*, std::size_t>> unlinked_;  // With its number of inputs, which are in the next list.
  PoolVector<Node*> unlinked_inputs_;
};

bool has_expansion(const Op& op);
/// The value of each of the op's results, in simpler ops.
std::vector<Tensor> expansion_of(const Node& result, Inputs inputs);

}  // namespace pullback::detail
