// The recorder of a call that `jit` traces.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "core/cell.hpp"
#include "jit/recomputation.hpp"
#include "jit/trace.hpp"
#include "ops/random/streams.hpp"

namespace pullback::detail {

/// Ops on constants run at once. All others become the program, and changes become its results.
class TraceRecorder final : public Recorder, public Tracing, public Streams {
 public:
  /// Thrown through the user's function.
  struct GivingUp {};

  TraceRecorder(const JitArguments& arguments, Recorded& recorded, const RecordingOptions& options);
  ~TraceRecorder();

  void run(const TracedFunction& function);

 private:
  /// What the recorder knows of one of the trace's variables.
  struct Held {
    Tensor first;     ///< What stands for its value before the call.
    Tensor latest{};  ///< For an optimizer's tensor.
    bool is_assigned = false;
  };

  struct BorrowedGenerator {
    Rng* rng;
    std::shared_ptr<Rng> owner;
    std::array<std::uint64_t, 2> state;
    std::uint64_t stand_in;
  };

  void record(Node& result, Inputs inputs) override;
  void assigning(const std::shared_ptr<Cell>& cell) override;
  bool watches() const override { return false; }
  void differentiating(const Node* node, const Node* /*gradient*/) override { recomputation_.note_rule(node); }
  Tensor call_for_recomputing(const std::function<Tensor()>& function) override;

  bool varies(const Node& node) const override;
  const Tensor& value_in(const std::shared_ptr<Part>& cell) override;
  Tensor copy_of(const Tensor& value) override;
  const Stream* stream_of(const Rng& rng) override;
  void check_use(const Rng& rng, Use use) override;
  void add_stream(std::uint64_t key, Stream stream) override { streams_.emplace(key, std::move(stream)); }
  void uses(const std::shared_ptr<Rng>& generator) override;
  void step(optim::Optimizer& optimizer, const Gradients& gradients) override;
  void calls(const std::shared_ptr<Part>& stage) override;
  [[noreturn]] void give_up(std::string_view because) override;

  /// Whether a module among the arguments has a member that points there.
  bool is_member(const void* address) const;
  void keep_if_member(const Node& node) const;

  Id add(Node& node, std::span<const Id> inputs = {}, bool is_constant = false);
  Id id_of(Node& node);
  /// A leaf of the program, with the form of `like`.
  Tensor new_leaf(const Node& like);
  Tensor new_leaf(const Shape& shape, DType dtype);
  std::vector<Tensor> take_arguments(bool stands_in);
  void borrow(Rng& rng, Trace::Generator generator, std::shared_ptr<Rng> owner);
  std::size_t variable_of(const std::shared_ptr<Part>& part);
  std::size_t add_variable(Trace::Variable variable, const Node& value, Tensor first);
  void check_change(const void* address, SavedState::Kind kind) const;
  void check_is_stepped(const Node& parameter);
  /// A user's optimizer may change anything, or throw, and a replay takes its step last.
  void check_no_custom_step();

  void update(std::uint32_t optimizer, optim::Slot& slot, const Tensor& gradient, const Tensor& coefficients);
  void note_changes();
  void note_results(const JitResults& results);

  const JitArguments& arguments_;
  Recorded& recorded_;
  Trace& trace_;
  RecordingOptions options_;

  std::vector<std::uint64_t> sorted_words_;  // Of the signature, if it has a module of the user's.
  NodeMap ids_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Id> numbers_;  // By kind and bits.
  std::vector<Id> inputs_;
  Recomputation recomputation_{recorded_};
  std::deque<Held> held_;
  std::unordered_map<const void*, std::size_t> variables_;  // By cell, or by an optimizer's tensor.
  std::unordered_map<std::uint64_t, Stream> streams_;
  std::vector<BorrowedGenerator> borrowed_;
  std::unordered_map<const optim::Slot*, std::size_t> stepped_;  // Places in the trace's `steps`.
  std::vector<Tensor> later_gradients_;
  bool has_custom_step_ = false;
};

}  // namespace pullback::detail
