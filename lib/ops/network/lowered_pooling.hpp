// Pooling and its adjoints, as a device runs them.
#pragma once

#include "core/lowered_op.hpp"
#include "kernels/conv/pooling.hpp"

namespace pullback::detail {

/// The inputs are those of the op's kernel.
hlo::Value lowered_pooling(kernels::Pooling kind, const LoweredOp& op);

}  // namespace pullback::detail
