// One thread's state for replaying a trace.
#pragma once

#include "jit/trace.hpp"

namespace pullback::detail {

class Replayer {
 public:
  explicit Replayer(std::shared_ptr<const Trace> replayed);
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  ~Replayer();

  /// Whether the trace serves a call. It is quick if the parameters and buffers are those of the last.
  bool serves(const JitArguments& arguments);

  /// For a call that it serves. Changes nothing until the program has run.
  void run(const JitArguments& arguments, JitResults& results, Timing timing);

  const std::shared_ptr<const Trace> trace;
  std::int64_t calls = 0;
  std::int64_t counted_calls = 0;  ///< Those that the cache's statistics have.

 private:
  /// A variable that the next call need not bind again, if it still has this node and these elements.
  struct Binding {
    const Tensor* place = nullptr;
    Node* node = nullptr;  ///< Its structure is retained, so no other can take its address.
    void* data = nullptr;
    bool is_written = false;  ///< Then an optimizer among the arguments keeps its cell alive.
  };

  static bool still_holds(const Binding& binding, const Trace::Variable& variable);
  void let_go(Binding& binding) noexcept;
  Node& own(std::size_t place, Id leaf);
  void bind_variables();
  void separate_output_buffers();
  void commit_variable(const Trace::Variable& variable, const Tensor*& assigned);
  void bind(const JitArguments& arguments);
  void take_results(PoolVector<Tensor>& tensors);
  /// False if a check failed. Then nothing has changed.
  bool run_on_device(const JitArguments& arguments, JitResults& results) const;
  void run_with_effects(const JitArguments& arguments, JitResults& results, Timing timing);
  void run_on_host(const JitArguments& arguments, JitResults& results, Timing timing);
  void check_changes(const JitArguments& arguments) const;
  void commit(const JitArguments& arguments, const Tensor* assigned);

  std::optional<Executable::Frame> frame_;
  std::vector<Binding> bindings_;
  std::vector<std::uint32_t> loose_;  // The variables that this call must bind.
  std::vector<Tensor> own_;           // The output buffers, and then the other leaves that come from no tensor.
};

/// Whether a trace serves a call.
bool matches(const Trace& trace, const JitArguments& arguments);

}  // namespace pullback::detail
