/// @file
/// @ingroup topic_fit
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
  std::int64_t number = 0;  ///< The epoch's number, from 1.
  double loss = 0;          ///< The mean of the batches' losses, weighted by their sizes, each from before its update.
  std::optional<double> validation_loss{};  ///< The loss on the validation set after the epoch, if there is one.
  double lr = 0;                            ///< The rate of the last update.
  double seconds = 0;                       ///< The time since training began.
  std::map<std::string, double> metrics{};  ///< Each metric by name, on the training set, after the epoch.
  std::map<std::string, double> validation_metrics{};  ///< Each metric by name, on the validation set if there is one.
};

/// Why training ended.
enum class Stop {
  epochs,     ///< It ran all the epochs that were asked for.
  tolerance,  ///< It stopped improving, as `FitOptions::tolerance` and `FitOptions::patience` define that.
  callback    ///< `FitOptions::on_step` or `FitOptions::on_epoch` returned false.
};

/// What `fit` returns.
struct History {
  std::vector<Epoch> epochs;  ///< A record of each epoch, in order.
  Stop stop = Stop::epochs;   ///< Why training ended.
  /// The number of the epoch with the lowest validation loss, or the best monitored metric. It is 0 if there is none.
  std::int64_t best_epoch = 0;

  /// The epochs as CSV: a header, then one row for each. A metric's columns are its name after "training_" and
  /// "validation_".
  std::string csv() const;
  /// An SVG picture of the loss curves, and below them those of each metric. An axis is logarithmic if its values are
  /// positive and span a factor of ten.
  std::string svg(const std::string& title = "Loss") const;
  /// Writes the text of `csv()` to a file. Throws if it cannot.
  void write_csv(const std::string& path) const;
  /// Writes the picture of `svg()` to a file. Throws if it cannot.
  void write_svg(const std::string& path, const std::string& title = "Loss") const;
};

}  // namespace pullback
