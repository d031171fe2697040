// The settings that hold for one thread.
#pragma once

#include <cstdint>
#include <pullback/dtype.hpp>
#include <utility>

namespace pullback::detail {

class PassCheck;
class Recorder;
class StateRecorder;
class Streams;
class Substitutes;
class Transaction;
struct SampleTask;
struct SavedState;
struct TeamShare;

/// Tasks that run user code carry them over.
struct Modes {
  bool tracking = true;
  bool checking = false;    ///< For finite differences: nothing is narrowed to f32, and no running statistic moves.
  bool evaluating = false;  ///< Every module acts as after `eval()`.
  /// To compare rows: a draw repeats one fixed number, dropout keeps everything, and BatchNorm acts as after `eval()`.
  bool is_noiseless = false;
  bool is_jitted = false;         ///< Set while `jit` calls its function directly.
  bool traps_are_masked = false;  ///< Floating-point ones. Asking the processor takes longer than a small op.
  DType default_dtype = f32;
  Recorder* recorder = nullptr;
  StateRecorder* state = nullptr;      ///< Set while cells and counts must be part of a program.
  Streams* streams = nullptr;          ///< Set while draws must be ops.
  Substitutes* substitutes = nullptr;  ///< Set during a functional call.
  SampleTask* sample = nullptr;
  Transaction* transaction = nullptr;
  const PassCheck* pass_check = nullptr;    ///< Set while a transform calls its function.
  const SavedState* saved_state = nullptr;  ///< Set while a loss runs whose state must all be saved or shared.
  TeamShare* share = nullptr;               ///< Set while a loss runs on one process's share of a batch.
};

inline constinit thread_local Modes modes{};

/// Sets this thread's modes for one scope.
class ModeScope {
 public:
  explicit ModeScope(const Modes& scoped) : outer_(std::exchange(modes, scoped)) {}
  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;
  ~ModeScope() { modes = outer_; }

 private:
  Modes outer_;
};

/// Sets one of them for one scope: `ModeGuard guard(modes.tracking, true);`
template <class Value>
class ModeGuard {
 public:
  ModeGuard(Value& mode, std::type_identity_t<Value> value)
      : mode_(mode), outer_(std::exchange(mode, std::move(value))) {}
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;
  ~ModeGuard() { mode_ = std::move(outer_); }

 private:
  Value& mode_;
  Value outer_;
};

}  // namespace pullback::detail
