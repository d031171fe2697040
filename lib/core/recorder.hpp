// The way to watch ops as they are applied, or to put off running them.
#pragma once

#include <functional>

#include "core/modes.hpp"
#include "core/node.hpp"
#include "core/state_recorder.hpp"

namespace pullback::detail {

/// Ops that make up something which has a name of its own elsewhere, as the steps of an LSTM do in ONNX. A recorder
/// that knows the name may look at the rest of the struct that is derived from this.
struct Composite {
  std::string_view name;
  std::function<Tensor()> apply_ops;
};

/// While one is set in `Modes`, it is handed each op that the thread applies.
class Recorder {
 public:
  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// Stands in for `evaluate`. The result has its shape and its links, but no value. If it is left without one, its
  /// `state` must say so.
  virtual void record(Node& result, Inputs inputs) = 0;

  /// The ops that follow belong to the derivative rule of `node`, given `gradient`. Both are null when a pass ends.
  virtual void differentiating(const Node* /*node*/, const Node* /*gradient*/) {}

  /// The cell is about to take a value, which may be one that was put off.
  virtual void assigning(const std::shared_ptr<Cell>& /*cell*/) {}

  /// C++ code is about to read elements of `node`, and may do anything with them.
  virtual void reading(const Node& /*node*/) {}

  /// The leaf `positions` lists where `mask` is true.
  virtual void selecting(const Tensor& /*positions*/, const Node& /*mask*/) {}

  /// Runs every op that was put off.
  virtual void flush() {}

  /// Whether it has ended, to make way for another that would put ops off. Only one that nobody asked for does.
  virtual bool makes_way() { return false; }

  /// Calls a function that `recompute` has marked. No op may be put off meanwhile, so a recorder that need not see them
  /// is left out.
  virtual Tensor call_for_recomputing(const std::function<Tensor()>& function) {
    flush();
    const ModeGuard scope(modes.recorder, watches() ? this : nullptr);
    return function();
  }

  virtual Tensor call_composite(const Composite& composite) { return composite.apply_ops(); }

  /// Whether it must see every op, so that work which would go to other threads stays on this one.
  virtual bool watches() const { return true; }

  /// Whether it matters to it if the ops depend on elements that C++ code has read.
  virtual bool minds_reads() const { return watches() && !only_measures(); }

  /// Whether like ops will run together, which those inside a loop cannot.
  virtual bool batches() const { return false; }

  /// Whether a constant that an expansion needs, such as a mask, is better shown to it as the ops that make it.
  virtual bool prefers_ops_to_constants() const { return false; }

  /// Whether the program will be run at other sizes, so that no short cut for small ones may be taken.
  virtual bool is_for_export() const { return false; }

  /// Whether the ops make a program that a transform will apply again, perhaps with no backward pass.
  virtual bool is_for_transform() const { return false; }

  /// Whether the ops are only to be written as equations, and will never run.
  virtual bool is_for_equations() const { return false; }

  /// Whether the ops may never run, as those of a branch. Then even known elements are checked only if they do.
  virtual bool defers_checks() const { return false; }

  /// Whether it only measures ops as they run. It is then shown those that would run without it: every short cut is
  /// still taken, and a random draw is an op like any other.
  virtual bool only_measures() const { return false; }

 protected:
  ~Recorder() = default;
};

/// Whether something on this thread must be shown each op as it is written.
inline bool is_watched() {
  return modes.recorder != nullptr && modes.recorder->watches() && !modes.recorder->only_measures();
}

/// Whether the ops that are applied may depend on what C++ code reads now. A jitted function has the same bits whether
/// or not this call is traced, so there they never may.
inline bool may_adapt_to_values() {
  return (modes.recorder == nullptr || !modes.recorder->minds_reads()) && modes.state == nullptr && !modes.is_jitted;
}

inline bool is_for_equations() { return modes.recorder != nullptr && modes.recorder->is_for_equations(); }
inline bool is_for_export() { return modes.recorder != nullptr && modes.recorder->is_for_export(); }

/// Whether a recorder may keep the nodes that it is shown, or put their ops off.
inline bool is_recorded() { return modes.recorder != nullptr && !modes.recorder->only_measures(); }

/// Runs an op now, after any that its inputs wait for.
void evaluate(Node& result, Inputs inputs);

/// Runs an op now, on inputs that are known to have their elements.
void compute(Node& result, Inputs inputs);

/// For a view: sets its strides and layout, and returns the offset of its first element in its input.
std::int64_t lay_out_view(Node& result, const Node& input);

/// Computes an evicted node again, with the ancestors that it needs.
void restore(const Node& node);

/// Gives a deferred, evicted or remote node its value. Throws for a symbolic one.
void supply_value(const Node& node);

inline void ensure_value(const Node& node) {
  if (!node.is(ValueState::ready)) supply_value(node);
}

/// `ensure_value`, but elements that are on a device stay there.
inline void ensure_value_somewhere(const Node& node) {
  if (!node.is(ValueState::ready) && !node.is(ValueState::remote)) supply_value(node);
}

inline bool is_symbolic(const Node& node) { return node.is(ValueState::symbolic); }

/// Whether only an op may read its elements, since they are not yet those that will count.
inline bool is_unknown(const Node& node) { return is_symbolic(node) || (is_for_replay() && modes.state->varies(node)); }

[[noreturn]] void refuse_reading(const Node& node);

/// A node whose elements the caller is about to read.
inline const Node& value_of(const Tensor& tensor, std::string_view caller) {
  const Node& node = node_of(tensor, caller);
  if (is_unknown(node)) refuse_reading(node);
  ensure_value(node);
  return node;
}

}  // namespace pullback::detail
