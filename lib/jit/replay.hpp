// One thread's state for replaying a trace.
#pragma once

#include "jit/trace.hpp"

namespace pullback::detail {

class Replayer {
 public:
  explicit Replayer(std::shared_ptr<const Trace> replayed);

  /// Changes nothing until the program has run.
  void run(const JitArguments& arguments, JitResults& results, Timing timing);

  const std::shared_ptr<const Trace> trace;
  std::int64_t calls = 0;
  std::int64_t counted_calls = 0;  ///< Those that the cache's statistics have.

 private:
  Node& own(std::size_t place, Id leaf);
  void bind(const JitArguments& arguments);
  void take_results(PoolVector<Tensor>& tensors);
  void check_changes(const JitArguments& arguments) const;
  void commit(const JitArguments& arguments, const Tensor* assigned);

  std::optional<Executable::Frame> frame_;
  std::vector<Tensor> own_;  // The rooms, and then the other leaves that come from no tensor.
};

/// Whether a trace serves a call.
bool matches(const Trace& trace, const JitArguments& arguments);

}  // namespace pullback::detail
