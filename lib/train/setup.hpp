// The settings that both a program and its callbacks may change: what is frozen, the groups, and the modules' modes.
//
// When a run goes on, each takes its saved value, unless the program now sets it to something that the run neither
// started nor ended with. Then the user has changed it, and that stands.
#pragma once

#include <map>

#include "train/checkpoint.hpp"

namespace pullback::detail {

class Setup {
 public:
  Setup() = default;
  explicit Setup(const TrainingState& state);
  /// Those of `entries` that `state` has a parameter or module for.
  Setup(const TrainingState& state, const NamedTensors& entries);

  NamedTensors entries(const TrainingState& state) const;

  /// Whether the entries say that this parameter was in the optimizer.
  static bool lists(const NamedTensors& entries, const std::string& name);

  /// Moves what the user has changed in `given` into this saved setup, and into the one that its run started with.
  void take_changes(const Setup& given, Setup& start);

  void apply_to_model(const TrainingState& state) const;
  /// A group whose rate this changes has just that rate when the optimizer's is `lr`.
  void apply_to_optimizer(optim::Optimizer& optimizer, double lr) const;

 private:
  /// Whether it is frozen and is in the optimizer, then its group's rate and weight decay, or −1.
  using OfParameter = std::array<double, 4>;

  std::map<std::shared_ptr<Part>, OfParameter> parameters_;
  std::map<std::string, double> modes_;
};

}  // namespace pullback::detail
