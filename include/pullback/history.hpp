/// @file
/// The record of a training run.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace pullback {

/// One pass over the training set.
struct Epoch {
  std::int64_t number = 0;  ///< From 1.
  double loss = 0;          ///< The mean of the batches' losses, weighted by their sizes, each from before its update.
  std::optional<double> validation_loss{};
  double lr = 0;                                       ///< The rate of the last update.
  double seconds = 0;                                  ///< Since training began.
  std::map<std::string, double> metrics{};             ///< By name, on the training set, at the end of the epoch.
  std::map<std::string, double> validation_metrics{};  ///< Likewise on the validation set, if there is one.
};

/// Why training ended.
enum class Stop { epochs, tolerance, callback };

/// What `fit` returns.
struct History {
  std::vector<Epoch> epochs;
  Stop stop = Stop::epochs;
  /// The number of the one with the lowest validation loss, or the best monitored metric. 0 if there is none.
  std::int64_t best_epoch = 0;

  /// A header, then one row for each epoch. A metric's columns are its name after "training_" and "validation_".
  std::string csv() const;
  /// The loss curves, and below them those of each metric. An axis is logarithmic if its values are positive and span
  /// a factor of ten.
  std::string svg(const std::string& title = "Loss") const;
  void write_csv(const std::string& path) const;
  void write_svg(const std::string& path, const std::string& title = "Loss") const;
};

}  // namespace pullback
