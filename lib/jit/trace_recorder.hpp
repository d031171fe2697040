// The recorder of a call that `jit` traces.
//
// The function runs in a transaction that is never committed. Each cell that it reads becomes a leaf, and each that it
// has written by the end gives an output. A generator is given a key that is found nowhere else, by which its draws and
// those of its copies are known.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "core/cell.hpp"
#include "jit/recomputation.hpp"
#include "jit/trace.hpp"
#include "ops/random/streams.hpp"

namespace pullback::detail {

class Walk;

/// Ops on constants run at once. All others become the program, and changes become its results.
class TraceRecorder final : public Recorder, public StateRecorder, public Streams {
 public:
  /// Thrown through the user's function.
  struct GivingUp {};

  TraceRecorder(const JitArguments& arguments, Recorded& recorded, const RecordingOptions& options);
  ~TraceRecorder() = default;

  void run(const TracedFunction& function);

 private:
  /// What the recorder knows of one of the trace's variables.
  struct CellUse {
    Tensor first;  ///< What stands for its value before the call.
    bool is_assigned = false;
  };

  struct GeneratorUse {
    Rng* rng;
    std::shared_ptr<Rng> owner;
    std::uint64_t stand_in;  ///< Its key during the trace.
  };

  void record(Node& result, Inputs inputs) override;
  void assigning(const std::shared_ptr<Cell>& cell) override;
  bool watches() const override { return false; }
  void differentiating(const Node* node, const Node* /*gradient*/) override { recomputation_.note_rule(node); }
  Tensor call_for_recomputing(const std::function<Tensor()>& function) override;

  bool varies(const Node& node) const override;
  const Tensor& value_in(const std::shared_ptr<Part>& cell) override;
  Tensor copy_of(const Tensor& value) override;
  std::int64_t advance(const std::shared_ptr<std::int64_t>& count) override;
  bool is_given(std::uint64_t serial) const override;
  Tensor add_input(std::string_view name, const Shape& shape, DType dtype, HostInput write) override;
  void add_effect(std::shared_ptr<const HostEffect> effect, std::span<const Tensor> tensors) override;
  bool is_for_device() const override { return options_.is_for_device; }
  void calls(const std::shared_ptr<Part>& stage) override;
  [[noreturn]] void give_up(std::string_view because) override;

  const Stream* stream_of(const Rng& rng) override;
  void check_use(const Rng& rng, Use use) override;
  void add_stream(std::uint64_t key, Stream stream) override { streams_.emplace(key, std::move(stream)); }
  void uses(const std::shared_ptr<Rng>& generator) override;

  /// Whether a module among the arguments has a member that points there.
  bool is_member(const void* address) const;
  void keep_if_member(const Node& node) const;

  Id add(Node& node, std::span<const Id> inputs = {}, bool is_constant = false);
  Id id_of(Node& node);
  /// A leaf of the program, with the form of `like`.
  Tensor new_leaf(const Node& like);
  Tensor new_leaf(const Shape& shape, DType dtype);
  std::vector<Tensor> take_arguments(bool stands_in);
  void follow(Rng& rng, Trace::Generator generator, std::shared_ptr<Rng> owner);
  std::size_t variable_of(const std::shared_ptr<Part>& part);
  void check_change(const void* address, StateKind kind) const;
  /// A replay has its effects last, so the program may not use what they change.
  void check_precedes_effects(const Node& parameter);
  void check_precedes_users_code();
  void check_pass(std::span<const Tensor> stand_ins, Node& root, Walk& walk, bool gives_constants);

  void note_changes();
  void note_results(const JitResults& results);
  std::uint64_t digest(const JitResults& results) const;

  const JitArguments& arguments_;
  Recorded& recorded_;
  Trace& trace_;
  RecordingOptions options_;

  std::vector<std::uint64_t> sorted_words_;  // Of the signature, if it has a module of the user's.
  std::map<std::pair<std::uint64_t, std::uint64_t>, Id> numbers_;  // By kind and bits.
  std::vector<Id> inputs_;
  Recomputation recomputation_{recorded_};
  Transaction* undone_ = nullptr;
  std::deque<CellUse> cells_;                               // One for each of the trace's variables.
  std::unordered_map<const Part*, std::size_t> variables_;  // Places in that list.
  std::unordered_map<const std::int64_t*, std::size_t> counts_;
  std::unordered_map<std::uint64_t, Stream> streams_;
  std::vector<GeneratorUse> generators_;
  Tensors tensors_of_effects_;
};

}  // namespace pullback::detail
