// Measures the metrics of a run, and keeps their history in its checkpoint.
#pragma once

#include <deque>

#include "train/checkpoint.hpp"
#include "train/loss.hpp"

namespace pullback::detail {

class Metrics {
 public:
  /// Throws unless the options fit one another, and each function fits the datasets.
  Metrics(const Dataset& data, const optim::Optimizer& optimizer, const FitOptions& options);

  /// Adds them to the epoch. Training goes on as it would have without them.
  void measure(Epoch& epoch);

 private:
  const FitOptions& options_;
  Dataset training_rows_;
  std::deque<Loss> functions_;  // A loss knows how to join a function's value from those of batches.
};

/// Each metric is an array [epochs, 2] of its value and whether it was measured.
NamedTensors metric_entries(const std::vector<Epoch>& epochs, const std::optional<Monitor>& monitor);

/// Puts them back. Throws if the run was judged by another monitor.
void load_metrics(const FileContext& file, const NamedTensors& entries, const std::optional<Monitor>& monitor,
                  std::vector<Epoch>& epochs);

}  // namespace pullback::detail
