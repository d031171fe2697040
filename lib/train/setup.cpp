#include "train/setup.hpp"

#include "core/state_recorder.hpp"
#include "nn/module_tree.hpp"
#include "optim/access.hpp"
#include "pullback/creation.hpp"

namespace pullback::detail {

namespace {

enum SettingPlace : std::size_t { frozen_setting, listed_setting, rate_setting, decay_setting };

nn::Module::Named<Setting<bool>*> modes_of(const TrainingState& state) {
  return state.model != nullptr ? ModuleTree::of(*state.model).named_modes() : nn::Module::Named<Setting<bool>*>{};
}

void take_change(double given, double& saved, double& start) {
  if (given != saved && given != start) saved = start = given;
}

}  // namespace

Setup::Setup(const TrainingState& state) {
  for (const auto& [name, cell] : named_cells(state)) {
    if (!is_parameter(node_of(value_in(cell)).identity())) continue;
    const auto parameter = Access::handle<Parameter>(cell);
    const optim::Slot* slot = OptimizerAccess::state(*state.optimizer).find(parameter);
    OfParameter& own = parameters_[cell] = {parameter.frozen() ? 1.0 : 0.0, 0, -1, -1};
    if (slot != nullptr) own = {own[frozen_setting], 1, slot->group_lr.value_or(-1), slot->weight_decay.value_or(-1)};
  }
  for (const auto& [name, mode] : modes_of(state)) modes_[name] = mode->read() ? 1 : 0;
}

Setup::Setup(const TrainingState& state, const NamedTensors& entries) {
  for (const auto& [name, cell] : named_cells(state)) {
    if (entries.contains(name) && is_parameter(node_of(value_in(cell)).identity()))
      entries.at(name).copy_to(std::span(parameters_[cell]));
  }
  for (const auto& [name, mode] : under(entries, "training/")) modes_[name] = mode.item();
}

NamedTensors Setup::entries(const TrainingState& state) const {
  NamedTensors entries;
  for (const auto& [name, cell] : named_cells(state)) {
    if (parameters_.contains(cell)) entries[name] = tensor(std::span(parameters_.at(cell)));
  }
  for (const auto& [name, mode] : modes_) entries["training/" + name] = scalar(mode);
  return entries;
}

bool Setup::lists(const NamedTensors& entries, const std::string& name) {
  return entries.contains(name) && entries.at(name).at({std::size_t{listed_setting}}) != 0;
}

void Setup::take_changes(const Setup& given, Setup& start) {
  for (const auto& [cell, settings] : given.parameters_) {
    OfParameter& saved = parameters_.try_emplace(cell, settings).first->second;
    // One that a callback added was in no group at the start.
    OfParameter& first =
        start.parameters_.try_emplace(cell, OfParameter{settings[frozen_setting], 0, -1, -1}).first->second;
    for (const SettingPlace i : {frozen_setting, rate_setting, decay_setting})
      take_change(settings[i], saved[i], first[i]);
  }
  for (const auto& [name, mode] : given.modes_) {
    double& saved = modes_.try_emplace(name, mode).first->second;
    double& first = start.modes_.try_emplace(name, mode).first->second;
    take_change(mode, saved, first);
  }
}

void Setup::apply_to_model(const TrainingState& state) const {
  for (const auto& [cell, settings] : parameters_) {
    const auto parameter = Access::handle<Parameter>(cell);
    if (settings[frozen_setting] != 0) {
      parameter.freeze();
    } else {
      parameter.unfreeze();
    }
  }
  for (const auto& [name, mode] : modes_of(state)) {
    if (modes_.contains(name)) mode->change() = modes_.at(name) != 0;
  }
  ++module_changes;
}

void Setup::apply_to_optimizer(optim::Optimizer& optimizer, double lr) const {
  const auto optional = [](double value) { return value >= 0 ? std::optional(value) : std::nullopt; };
  for (const auto& [cell, settings] : parameters_) {
    optim::Slot* slot = OptimizerAccess::state(optimizer).find(Access::handle<Parameter>(cell));
    if (slot == nullptr) continue;
    if (slot->group_lr != optional(settings[rate_setting])) {
      slot->reference_lr = lr;
      slot->earlier_peak_lr = OptimizerAccess::state(optimizer).peak_lr.read();
    }
    slot->group_lr = optional(settings[rate_setting]);
    slot->weight_decay = optional(settings[decay_setting]);
  }
  OptimizerAccess::state(optimizer).serial = new_serial();
}

}  // namespace pullback::detail
