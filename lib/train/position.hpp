// How far `fit` has come, and that as part of a checkpoint.
#pragma once

#include "pullback/fit.hpp"
#include "train/checkpoint.hpp"

namespace pullback::detail {

struct Position {
  std::int64_t steps = 0;
  std::int64_t batches = 0;  ///< Done in the epoch under way, with their rows and the sum of their rows' losses.
  std::int64_t rows = 0;
  double total = 0;
  double starting_lr = 0;
  std::vector<Epoch> epochs{};  ///< Those that are complete.
  NamedTensors best{};          ///< The weights with the lowest validation loss so far, if they are kept.
};

/// What decides the batches. Training can go on only with the same ones.
struct BatchOrder {
  std::int64_t samples;
  std::int64_t batch_size;
  bool shuffle;
  std::uint64_t seed;
};

NamedTensors entries_of(const Position& position, const BatchOrder& order);

/// Throws if the entries are not `fit`'s, or were saved with another order.
Position position_in(const FileContext& file, const NamedTensors& entries, const BatchOrder& order);

}  // namespace pullback::detail
