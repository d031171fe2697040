// The things that change: cells, counts and generators. A transaction can undo the changes.
#pragma once

#include <functional>
#include <mutex>
#include <pullback/detail/pool_allocator.hpp>
#include <pullback/random.hpp>

#include "core/modes.hpp"
#include "core/node.hpp"
#include "core/state_recorder.hpp"
#include "core/substitutes.hpp"

namespace pullback::detail {

/// Of a parameter or buffer that is defined.
template <class Handle>
Cell& cell_of(const Handle& handle) {
  return static_cast<Cell&>(*Access::member(handle).part());
}

inline const Tensor& value_in(const std::shared_ptr<Part>& cell) {
  if (const Tensor* const substitute = Substitutes::find(static_cast<const Cell&>(*cell))) return *substitute;
  return is_for_replay() ? modes.state->value_in(cell) : static_cast<const Cell&>(*cell).value;
}

inline std::uint64_t identity_of(const Parameter& parameter) { return node_of(Access::value(parameter)).identity(); }

/// The one way in which a cell's value is replaced. No transaction hears of it.
void put(Cell& cell, Tensor value) noexcept;

/// Replaces a cell's value, after the transactions that are open have noted the old one.
void write(const std::shared_ptr<Part>& cell, Tensor value);

/// Whether a file may be read straight over a cell's value: nothing can see the old one go, or will want it back.
inline bool may_load_over(const Node& value) {
  return is_overwritable(value) && value.buffer != nullptr && modes.transaction == nullptr && modes.recorder == nullptr;
}

/// A module's generator.
struct GeneratorState final : Part {
  std::shared_ptr<Part> duplicate() const override { return std::make_shared<GeneratorState>(*this); }
  Rng rng;
};

/// Earlier values, in the order in which they were replaced.
class UndoLog {
 public:
  void note(const std::shared_ptr<Cell>& cell) { cells_.emplace_back(cell, cell->value); }
  void note(const std::shared_ptr<Rng>& rng) { generators_.emplace_back(rng, *rng); }
  void note(const std::shared_ptr<std::int64_t>& count) { counts_.emplace_back(count, *count); }
  void undo() noexcept;
  void forget() noexcept;
  /// Each with its value from before.
  std::span<const std::pair<std::shared_ptr<Cell>, Tensor>> cells() const { return cells_; }

 private:
  PoolVector<std::pair<std::shared_ptr<Cell>, Tensor>> cells_;
  PoolVector<std::pair<std::shared_ptr<Rng>, Rng>> generators_;
  PoolVector<std::pair<std::shared_ptr<std::int64_t>, std::int64_t>> counts_;
};

/// Unless it is committed, its end undoes every assignment, and every draw by a module, that this thread and its
/// per-sample tasks made while it lived.
///
/// An update in place does not tell it, since holding the old value would force a copy. Whoever needs one undone notes
/// its cells and counts beforehand.
class Transaction {
 public:
  Transaction() : outer_(std::exchange(modes.transaction, this)) {}
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    modes.transaction = outer_;
    if (!is_committed_) log_.undo();
  }

  void commit() { is_committed_ = true; }
  const UndoLog& log() const { return log_; }

  /// Each is called before a change.
  void note(const std::shared_ptr<Cell>& cell);
  void note(const std::shared_ptr<Rng>& rng);
  void note(const std::shared_ptr<std::int64_t>& count);
  /// For generators that outlive the transaction.
  void note(const std::vector<Rng*>& generators);

 private:
  Transaction* outer_;
  std::mutex mutex_;
  UndoLog log_;
  std::uint64_t serial_ = 0;
  bool is_committed_ = false;
};

enum class StateKind { buffer, module_generator, generator };

/// What a run saves or shares. A loss that changed anything else could not be resumed, or would differ between ranks.
struct SavedState {
  /// Throws unless the buffer's cell or the generator at this address may change.
  std::function<void(const void* address, StateKind kind)> check;
  std::uint64_t call = ++calls;  ///< Numbers this call of the function. A generator that it makes is its own.

  static inline constinit std::atomic<std::uint64_t> calls{0};
};

}  // namespace pullback::detail
