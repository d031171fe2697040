/// @file
/// The record of a training run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace pullback {

/// One pass over the training set.
struct Epoch {
  std::int64_t number = 0;  ///< From 1.
  double loss = 0;          ///< The mean of the batches' losses, weighted by their sizes, each from before its update.
  std::optional<double> validation_loss{};
  double lr = 0;       ///< The rate of the last update.
  double seconds = 0;  ///< Since training began.
};

/// Why training ended.
enum class Stop { epochs, tolerance, callback };

/// What `fit` returns.
struct History {
  std::vector<Epoch> epochs;
  Stop stop = Stop::epochs;
  std::int64_t best_epoch = 0;  ///< The number of the one with the lowest validation loss, or 0 if there is none.

  /// A header, then one row for each epoch.
  std::string csv() const;
  /// The loss curves. The axis is logarithmic if the losses are positive and span a factor of ten.
  std::string svg(const std::string& title = "Loss") const;
  void write_csv(const std::string& path) const;
  void write_svg(const std::string& path, const std::string& title = "Loss") const;
};

}  // namespace pullback
