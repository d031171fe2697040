/// @file
/// @ingroup topic_fit
/// What `fit` measures after each epoch, besides the loss.
#pragma once

#include <memory>
#include <pullback/detail/objective.hpp>
#include <string>

namespace pullback {

/// A number that `fit` measures on the training and validation sets after each epoch, as after `eval()`.
class Metric {
 public:
  /// `function` takes what the loss function may take, and returns the metric of those rows. The result for a whole
  /// set is that of one call on all its rows, so it need not be a mean. It is copied.
  template <class Function>
  Metric(std::string name, Function function) : name_(std::move(name)) {
    const auto held = std::make_shared<Function>(std::move(function));
    objective_ = detail::objective_of(*held, std::make_index_sequence<1>{});
    function_ = held;
  }

  /// The name under which `History`, the progress report and TensorBoard show it.
  const std::string& name() const { return name_; }
  /// @private
  const detail::Objective& objective() const { return objective_; }

 private:
  std::string name_;
  std::shared_ptr<void> function_;
  detail::Objective objective_;
};

/// Which metric says how good an epoch is. Make one with `highest` or `lowest`.
struct Monitor {
  std::string metric;  ///< The name of one of `FitOptions::metrics`.
  bool wants_highest;  ///< Whether a higher value is better.
};

/// The best epoch is the one in which the metric of this name is highest.
inline Monitor highest(std::string metric) { return {std::move(metric), true}; }
/// The best epoch is the one in which the metric of this name is lowest.
inline Monitor lowest(std::string metric) { return {std::move(metric), false}; }

}  // namespace pullback
