// Joins what the members of a team computed on their shares of a batch.
#pragma once

#include "pullback/fit.hpp"

namespace pullback::detail {

/// The mean over the whole batch, from one sum over the team. `own` is the mean over this member's `rows`, and holds
/// nothing if there are none. The model's buffers become their weighted mean too.
Evaluation joined_evaluation(Team& team, const Evaluation& own, std::int64_t rows, const Parameters& parameters,
                             const nn::Module* model);

/// True for all if it is for any.
bool is_true_for_any(Team* team, bool own);

}  // namespace pullback::detail
