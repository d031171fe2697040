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

  /// Runs a callback. With a checkpoint, throws if that changed a parameter or buffer which would not be saved.
  bool call_checked(const std::function<bool()>& callback) const;

  /// The optimizer's rate in the last checkpoint, or at the start.
  double saved_lr() const { return saved_lr_; }

 private:
  FileContext file() const {
    return {"fit", options_.checkpoint.path.empty() ? team_state_ : options_.checkpoint.path};
  }
  bool is_kept_here() const;

  NamedTensors entries(const Position& position) const;
  /// With `is_own`, the entries are from this program's file, and not from rank 0.
  Position load(const CheckpointFile& checkpoint, bool is_own);
  Position load_from_rank_0(Team& team, const Position& own);
  void check_same_batches(const NamedTensors& entries) const;
  /// Whether the file has a value of the loss that this run must give too.
  bool has_loss_to_check(const NamedTensors& entries) const;
  void check_same_data(const NamedTensors& entries) const;
  /// Whether the rows on which the loss was saved come out the same in this process.
  bool has_same_first_rows(const NamedTensors& entries) const;
  Tensor fingerprint_of_first_rows() const;
  void check_same_loss(const NamedTensors& entries, const Position& position);
  void check_no_layer_is_left_out(const Parameters& outside) const;
  /// Notes the parameters that the loss reads and that are not saved, which must then stay as they are.
  void note_unsaved(const Parameters& outside);
  void check_unsaved_are_unchanged() const;
  void add_late_parameters(const NamedTensors& entries);

  const std::string team_state_ = "rank 0's state";
  Loss& loss_;
  const Dataset& data_;
  optim::Optimizer& optimizer_;
  const FitOptions& options_;
  TrainingState state_;
  BatchOrder order_;
  std::int64_t probe_rows_;
  Tensor fingerprints_;
  /// The loss's when this process began the run. None once it has been seen to change, or had in an earlier process.
  std::optional<std::uint64_t> loss_digest_;
  std::vector<std::pair<Parameter, std::int64_t>> unsaved_;  ///< With the fingerprints of their values.
  Setup start_;
  double saved_lr_;
};

}  // namespace pullback::detail
