// `fit`'s checkpoint: saving a run, and going on from one once it is known to be the same.
#pragma once

#include "train/loss.hpp"
#include "train/position.hpp"
#include "train/setup.hpp"

namespace pullback::detail {

class SavedRun {
 public:
  SavedRun(Loss& loss, const Dataset& data, optim::Optimizer& optimizer, const FitOptions& options);

  /// Loads the checkpoint if there is one, or changes nothing and throws. A team then takes rank 0's state.
  Position begin();

  /// Does nothing without a path, or on any rank but 0.
  void save(const Position& position);

  /// The optimizer's rate in the last checkpoint, or at the start.
  double saved_lr() const { return saved_lr_; }

 private:
  FileContext file() const {
    return {"fit", options_.checkpoint.path.empty() ? team_state_ : options_.checkpoint.path};
  }
  bool is_kept_here() const;

  NamedTensors entries(const Position& position) const;
  /// With `is_own`, the entries are from this program's file, and not from rank 0.
  Position load(const NamedTensors& entries, bool is_own);
  void check_same_data(const NamedTensors& entries) const;
  void check_same_loss(const NamedTensors& entries, const Position& position);
  void check_no_layer_is_left_out();
  void add_late_parameters(const NamedTensors& entries);
  Parameters parameters_outside();

  const std::string team_state_ = "rank 0's state";
  Loss& loss_;
  const Dataset& data_;
  optim::Optimizer& optimizer_;
  const FitOptions& options_;
  TrainingState state_;
  BatchOrder order_;
  std::int64_t probe_rows_;
  Tensor fingerprints_;
  Setup start_;
  double saved_lr_;
};

}  // namespace pullback::detail
