/// @file
/// @ingroup topic_files
/// Saving training so that it can go on, bit for bit.
#pragma once

#include <pullback/nn/module.hpp>
#include <pullback/optim.hpp>

namespace pullback {

/// What a checkpoint holds. Any part may be left out.
struct TrainingState {
  const nn::Module* model = nullptr;  ///< A module, for its parameters, buffers and generators.
  /// An optimizer, for its state and for those of its parameters that the model lacks.
  optim::Optimizer* optimizer = nullptr;
  std::vector<Rng*> generators{};  ///< Generators of your own, which no module holds.
};

/// Writes one checksummed safetensors file. A save that fails or is killed leaves any old file whole.
void save_checkpoint(const std::string& path, const TrainingState& state);

/// Reads the parts that are given, from `save_checkpoint`'s file or `fit`'s. Throws, and changes nothing, if the file
/// is damaged or does not match them. Parameters are matched by name, and the optimizer by its `description()`.
/// Large arrays are replaced in place after all checks, so only a failure to read or to allocate can leave a part
/// loaded.
void load_checkpoint(const std::string& path, const TrainingState& state);

}  // namespace pullback
