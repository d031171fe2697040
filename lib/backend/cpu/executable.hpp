// A program with its plan, and with nodes of its own that stay bound to their arrays from one run to the next.
#pragma once

#include "backend/cpu/plan.hpp"

namespace pullback::detail {

class Executable {
 public:
  /// The leaves that the options mark as constant keep the elements which they have now. Every other is bound for each
  /// run, and so is each result of an update.
  Executable(const Program& traced, const PlanOptions& options);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  /// Its nodes describe the ops, with their names and whether they were tracked. Only frames may read their elements.
  const Program& program() const { return nodes_.program; }
  const Plan& plan() const { return plan_; }
  /// Undefined unless the value is one.
  const Tensor& constant(Id id) const { return constants_[id]; }
  /// With one frame.
  std::size_t bytes() const;
  /// What each further frame takes.
  std::size_t frame_bytes() const;

  /// Whether this result of an update may take the array of `leaf`. It must be that leaf's next value, nothing may read
  /// the leaf afterwards, and nothing may refuse the run.
  enum class Overwriting { never, by_kernel, only_by_code };
  Overwriting overwriting(Id next_value, Id leaf) const;

  /// Whether an output is no view, and no other output lies in it.
  bool has_own_array(Id output) const;

  /// The leaf or owned value in whose array an output lies.
  const Placement& home_of(Id output) const { return homes_[output]; }

  class Frame;

 private:
  struct Nodes {
    explicit Nodes(const Program& like);
    kernels::Scratch<Node> storage;
    Program program;
  };

  void sort_placements();

  Nodes nodes_;
  mutable std::atomic<bool> has_lent_nodes_{false};
  std::vector<Tensor> constants_;
  std::vector<Label*> labels_;
  Plan plan_;
  std::vector<Placement> homes_;
  // Outside the arena, so that they move in each run. Only a failed guard has a use for the second list.
  std::vector<Placement> moving_, moving_under_code_;
  std::vector<std::size_t> large_outputs_;
  std::vector<std::uint32_t> last_step_;  // That runs an op or reads a leaf.
  std::uint32_t last_refusing_step_ = 0;
  Id first_in_last_code_ = no_id;  // If the plan ends in machine code.
};

/// One thread's nodes and arena. The executable must outlive it.
class Executable::Frame {
 public:
  explicit Frame(const Executable& executable);

  /// `source` must have the leaf's form, and last until `finish`.
  void bind(Id leaf, Node& source) {
    program_->node(leaf).data = source.data;
    sources_[leaf] = &source;
  }
  Node& source(Id leaf) const { return *sources_[leaf]; }

  /// `before_kernels` is called once if a guard of the machine code fails, and may bind leaves again.
  void run(Timing timing, kernels::Body<> before_kernels);
  /// After a run. That of a leaf is its source.
  Tensor output(Id id) const;
  /// Lets go of the large outputs. A small one is used again if nothing else holds it by then.
  void finish() noexcept {
    for (const std::size_t place : executable_.large_outputs_) owned_[place] = {};
  }

  // For a caller that gives the leaves and the owned values their arrays itself, and has masked floating-point traps.
  void set_array(Id id, const void* array) { program_->node(id).data = const_cast<void*>(array); }
  std::byte* array(Id id) const { return program_->node(id).elements<std::byte>(); }
  /// Packs the invariant leaves, which must have their arrays.
  void pack_ahead();
  void run_on_set_arrays(Timing timing, kernels::Body<> before_kernels);

 private:
  void place(const std::vector<Placement>& placements);

  const Executable& executable_;
  std::optional<Nodes> own_nodes_;
  const Program* program_;
  kernels::Scratch<std::byte> arena_;
  std::vector<void*> packed_;
  std::vector<Node*> sources_;
  std::vector<Tensor> owned_;
};

}  // namespace pullback::detail
