// How far `fit` has come, and that as part of a checkpoint.
#pragma once

#include <unordered_map>

#include "pullback/fit.hpp"
#include "train/checkpoint.hpp"

namespace pullback::detail {

struct Position {
  std::int64_t steps = 0;
  std::int64_t batches = 0;  ///< Done in the epoch under way, with their rows and the sum of their rows' losses.
  std::int64_t rows = 0;
  double total = 0;
  std::int64_t earlier_epochs = 0;  ///< Those that the optimizer had been through when the run began.
  double starting_lr = 0;           ///< The rate that the run was given.
  double lr = 0;                    ///< That after callbacks and plateaus, before the schedule's factor.
  double applied_lr = 0;            ///< The optimizer's, when `fit` last set or read it.
  std::vector<Epoch> epochs{};      ///< Those that are complete.

  /// The weights with the lowest validation loss so far, if they are kept.
  std::unordered_map<std::shared_ptr<Part>, Tensor> best{};
};

/// What decides the batches. Training can go on only with the same ones.
struct BatchOrder {
  std::int64_t samples;
  std::int64_t batch_size;
  bool shuffle;
  std::uint64_t seed;
  bool drops_last;
};

/// Both leave out the best weights.
NamedTensors entries_of(const Position& position, const BatchOrder& order);

/// Throws if the entries are not `fit`'s, or were saved with another order.
Position position_in(const FileContext& file, const NamedTensors& entries, const BatchOrder& order);

}  // namespace pullback::detail
