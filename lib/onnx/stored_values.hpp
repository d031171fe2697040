// Which values of an exported function the file holds, and which it needs at all.
#pragma once

#include "onnx/export_trials.hpp"

namespace pullback::detail {

/// Whether two values that no input reaches have the same elements.
bool are_same_constant(const Tensor& a, const Tensor& b);
/// Whether such a value has the same elements in every trial.
bool is_same_in_all(const TrialTraces& traces, std::size_t id);

/// The step of a vector of whole numbers that are evenly spaced, with one step in every trial.
std::optional<std::int64_t> step_of_range(const TrialTraces& traces, std::size_t id);

/// Which values are stored, and not computed by the file. A leaf is, and so is the result of an op that has no export,
/// if no input reaches it. So too is f64 arithmetic on constants, which is what `arange(n) * 0.5` is even in an f32
/// model, since runtimes lack many operators in f64.
std::vector<bool> stored_values(const TrialTraces& traces);

std::vector<bool> needed_values(const ExportTrace& trace, const std::vector<bool>& is_stored);

}  // namespace pullback::detail
