// One optimizer step that takes effect only if everything stays finite.
#pragma once

#include "pullback/compile.hpp"
#include "train/batches.hpp"

namespace pullback::detail {

/// Returns the batch's loss. If the step fails for any reason, the parameters are as they were.
double guarded_step(const Objective& objective, const Batch& batch, optim::Optimizer& optimizer, const Step& step,
                    const FitOptions& options, PlanCache& plans);

}  // namespace pullback::detail
