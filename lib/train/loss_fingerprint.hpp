// What a loss function does with the state that a checkpoint holds, apart from that state itself.
//
// A run that goes on from a checkpoint has the saved state, but its C++ variables start afresh. So the loss can be
// expected to give the saved value only if it still applies the ops and constants that it did when the run began.
#pragma once

#include "train/checkpoint.hpp"
#include "train/loss.hpp"

namespace pullback::detail {

struct LossFingerprint {
  std::uint64_t digest = 0;  ///< Of the ops, the data and every other value that is not saved.
  Parameters outside{};      ///< Those that it reads and that are not saved.
};

/// Calls the loss on the first `rows` rows, with the generators at fixed states, and changes nothing.
LossFingerprint fingerprint_of(Loss& loss, std::int64_t rows, const TrainingState& state);

/// A CRC-32 of the dtypes, shapes and elements of its tensors.
std::int64_t fingerprint_of(const Dataset& data);
/// A CRC-32 of one tensor's dtype, shape and elements.
std::int64_t fingerprint_of(const Tensor& tensor);

}  // namespace pullback::detail
