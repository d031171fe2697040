// The state of training as named tensors, and back.
#pragma once

#include <functional>

#include "train/checkpoint_file.hpp"

namespace pullback::detail {

/// The cells of the model's parameters and buffers, as "model/NAME", then those of `parameters` that the model lacks,
/// as "parameter/NAME".
nn::Module::Named<std::shared_ptr<Part>> named_cells(const nn::Module* model, const Parameters& parameters);
nn::Module::Named<std::shared_ptr<Part>> named_cells(const TrainingState& state);

/// The entry that holds each of the optimizer's parameters. A shared one goes by the first of its names.
std::vector<std::string> entry_names(const TrainingState& state);

/// The user's generators, as "random/NUMBER", then the model's, as "model_random/NAME".
nn::Module::Named<Rng*> named_generators(const TrainingState& state);

/// The weights, the optimizer's state and the generators.
NamedTensors entries_of(const TrainingState& state);

/// Entries for parts that `state` lacks are passed over. `verify` is called once all but the optimizer is loaded. If
/// it throws, or the entries do not fit, no value has changed.
void load_entries(const FileContext& file, const TrainingState& state, const CheckpointFile& checkpoint,
                  const std::function<void()>& verify = {});

/// `entry` in the dtype of `value` if that loses nothing, as from bf16 to f32. Otherwise as it is.
Tensor widened_for(const Tensor& value, const Tensor& entry);

}  // namespace pullback::detail
