// One optimizer step that takes effect only if everything stays finite.
#pragma once

#include "pullback/compile.hpp"
#include "train/batches.hpp"

namespace pullback::detail {

/// Returns the batch's loss. If the step fails for any reason, the parameters are as they were.
/// The loss and gradients are compiled into `plans`, unless that is null.
double guarded_step(const Objective& objective, const Batch& batch, optim::Optimizer& optimizer, const Step& step,
                    PlanCache* plans);

}  // namespace pullback::detail
