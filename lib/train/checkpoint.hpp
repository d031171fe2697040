// Checkpoints as named tensors and as bytes. docs/files.md gives the format.
#pragma once

#include "core/named_tensors.hpp"
#include "io/file.hpp"
#include "pullback/checkpoint.hpp"

namespace pullback::detail {

/// The parameters and buffers.
NamedTensors weights_of(const TrainingState& state);
void load_weights(const TrainingState& state, const NamedTensors& weights);

/// The weights, the optimizer's state and the generators.
NamedTensors entries_of(const TrainingState& state);

/// Checks everything before it changes anything. Entries for parts that `state` lacks are passed over.
void load_entries(const FileContext& file, const TrainingState& state, const NamedTensors& entries);

/// Those whose names start with `prefix`, without it.
NamedTensors under(const NamedTensors& entries, const std::string& prefix);
void add_under(NamedTensors& entries, const std::string& prefix, const NamedTensors& added);

std::string encode_checkpoint(const FileContext& file, const NamedTensors& entries);
NamedTensors parse_checkpoint(const FileContext& file, std::string bytes);

}  // namespace pullback::detail
