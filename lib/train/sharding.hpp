// Joins what the members of a team computed on their shares of a batch.
#pragma once

#include "pullback/fit.hpp"
#include "train/batches.hpp"

namespace pullback::detail {

/// The mean over the whole batch, from one sum over the team. `own` is this member's term of it, or holds nothing. The
/// model's buffers become their mean, weighted by rows.
Evaluation joined_evaluation(Team& team, const Evaluation& own, const Batch& batch, const Parameters& parameters,
                             const nn::Module* model);

/// True for all if it is for any.
bool is_true_for_any(Team* team, bool own);

}  // namespace pullback::detail
