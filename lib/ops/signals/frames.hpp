// Cuts signals into frames that may overlap, and adds frames up again.
#pragma once

#include <pullback/tensor.hpp>

namespace pullback::detail {

/// Cut, or padded with zeros, along its last axis.
Tensor with_length(const Tensor& x, std::int64_t length);

/// From [signals, time] to [signals, frames, size]. There must be time for one frame.
Tensor frames_of(const Tensor& signals, std::int64_t size, std::int64_t hop);

/// The adjoint: from [signals, frames, size] to [signals, (frames − 1) · hop + size].
Tensor overlap_added(const Tensor& frames, std::int64_t hop);

}  // namespace pullback::detail
