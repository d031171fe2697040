// Checkpoints as named tensors and as bytes. docs/files.md gives the format.
#pragma once

#include <functional>

#include "io/file.hpp"
#include "io/named_tensors.hpp"
#include "pullback/checkpoint.hpp"

namespace pullback::detail {

/// The cells of the model's parameters and buffers, as "model/NAME", then those of `parameters` that the model lacks,
/// as "parameter/NAME".
nn::Module::Named<std::shared_ptr<Part>> named_cells(const nn::Module* model, const Parameters& parameters);
nn::Module::Named<std::shared_ptr<Part>> named_cells(const TrainingState& state);

/// The weights, the optimizer's state and the generators.
NamedTensors entries_of(const TrainingState& state);

/// Entries for parts that `state` lacks are passed over. `verify` is called once all but the optimizer is loaded. If
/// anything throws, no value has changed.
void load_entries(const FileContext& file, const TrainingState& state, const NamedTensors& entries,
                  const std::function<void()>& verify = {});

std::string encode_checkpoint(const FileContext& file, const NamedTensors& entries);

/// In the current version. An older file is brought to it, which may take the names that `state` has.
NamedTensors parse_checkpoint(const FileContext& file, std::string bytes, const TrainingState& state);

/// Version 1 knew parameters by their places, and nothing of a run's data or loss.
NamedTensors from_version_1(NamedTensors entries, const TrainingState& state);

}  // namespace pullback::detail
