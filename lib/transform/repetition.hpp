// What holds while a user's function is traced once to stand for many calls: the turns of a loop, or samples under
// `vmap`.
//
// It may not assign to a buffer, since that would happen only once. It may draw random numbers. If it takes k draws
// from a generator, then call t reads that generator at its count plus t k. k is not known until the trace has ended,
// so it is a tensor that is filled in then.
#pragma once

#include <list>
#include <unordered_map>
#include <unordered_set>

#include "core/cell.hpp"
#include "ops/random/random_keys.hpp"
#include "ops/random/streams.hpp"

namespace pullback::detail {

class Repetition final : private Streams {
 public:
  /// `number` counts the calls from 0, as an i64 of rank 0. It is undefined for a function that runs at most once.
  Repetition(std::string_view caller, Tensor number);
  ~Repetition() = default;

  /// Whether the trace reads `number`.
  bool has_drawn() const { return !generators_.empty(); }

  /// Leaves each generator as so many calls would.
  void finish(std::int64_t calls);

 private:
  /// One that was made before the trace began.
  struct Generator {
    const Rng* rng;
    Tensor draws_per_call;
    Stream stream;
  };

  const Stream* stream_of(const Rng& rng) override;
  void add_stream(std::uint64_t key, Stream stream) override { seeded_.insert_or_assign(key, std::move(stream)); }
  void uses(const std::shared_ptr<Rng>& generator) override;
  void check_use(const Rng& rng, Use use) override;

  bool is_from_outside(const Rng& rng) const { return RngAccess::made_in(rng) < changes_.call; }
  const Stream& add_generator(const Rng& rng);
  void check_change(const void* address, StateKind kind) const;

  std::string_view caller_;
  Tensor number_;
  Streams* outer_ = modes.streams;
  const SavedState* outer_changes_ = modes.saved_state;
  SavedState changes_;
  std::list<Generator> generators_;
  std::vector<std::shared_ptr<Rng>> kept_;  // Those of modules, which the function may have dropped by the end.
  std::unordered_map<std::uint64_t, Stream> seeded_;  // By key: those that it seeded from the others.
  std::unordered_set<std::uint64_t> local_keys_;      // Of any other that it made.
  ModeGuard<Streams*> following_{modes.streams, this};
  ModeGuard<const SavedState*> checking_{modes.saved_state, &changes_};
};

}  // namespace pullback::detail
