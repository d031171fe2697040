// Decides whether the parts of a batch give its loss, by trying the loss function on a few rows.
//
// The function is called on a few rows, on a few others, and on all of those, with no noise and with every change
// undone. The parts may be joined if every op up to the last sums keeps the rows apart, and each constant after those
// either stays or counts the rows. In any other case the function is given the whole batch, which is right for every
// loss.
#pragma once

#include <functional>
#include <pullback/dataset.hpp>

#include "train/loss_formula.hpp"

namespace pullback::detail {

/// What a call on a part showed. It holds no tensor, since those of a trace do not outlive it.
struct Sighting {
  Sighting(LossWatcher& watcher, const Tail& values, std::uint64_t loss_form, std::int64_t part_rows);

  std::uint64_t form;
  std::int64_t rows;
  bool is_evaluating = modes.evaluating;
  bool has_jitted_call;
  std::uint64_t tail;
  PoolVector<double> numbers;  ///< For each value of the tail, its C++ number or NaN.
  PoolVector<TailValue::Source> sources;
  std::int64_t token_means = 0;  ///< How often one of the library's losses divides by its tokens or weights.
};

/// How to find the loss of a batch, for one form of the loss.
struct SplitRule {
  enum class Way : std::uint8_t { mean, formula, whole_batch };

  Way way = Way::whole_batch;
  std::string reason{};         ///< For the whole batch. It follows "since".
  bool is_lasting = true;       ///< The reason holds for any batch, and not only for one with the part that was seen.
  std::uint64_t tail = 0;       ///< For a formula, the digest of the tail that it needs.
  PoolVector<Growth> growth{};  ///< Of that tail's values.
  std::optional<std::uint64_t> after_reading{};  ///< If set, the rule is only for calls that have this digest.
  MemoryUse memory{};
  bool takes_derivatives = false;  ///< The function needs a graph even for its value.
  bool is_for_samples = false;     ///< The function takes one sample, so it cannot be given a whole batch.
};

struct LossOnTrial {
  std::function<Tensor(std::span<const Tensor>)> call;
  const Dataset& data;
  std::vector<Rng*> generators;
  std::int64_t batch_size;
};

SplitRule find_split_rule(const LossOnTrial& loss, const Sighting& seen);

}  // namespace pullback::detail
