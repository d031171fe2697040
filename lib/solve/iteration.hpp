// What the iterative solvers share.
#pragma once

#include <functional>

#include "core/op.hpp"

namespace pullback::detail {

/// Applies `body` to `state` for as long as `goes_on` gives a flag that is set. If the first flag has its elements,
/// that is a C++ loop, which takes less time than tracing a few turns would. Otherwise it is a `while_loop`.
Tensors repeat_while(const std::function<Tensor(const Tensors&)>& goes_on,
                     const std::function<Tensors(const Tensors&)>& body, Tensors state);

/// Says what went wrong, from the numbers that were reported.
using Complaint = std::string (*)(std::span<const double> report);

/// Gives `result`, but throws unless all of `holds` is true: now, or whenever the program that is being traced runs.
/// An exported file cannot throw, so there the result is NaN wherever `holds` is false. `report` makes tensors with one
/// element each.
[[nodiscard]] Tensor provided_that(const Tensor& holds, const Tensor& result, const char* caller, Complaint complaint,
                                   const std::function<Tensors()>& report = {});

/// For a device: whether a vector's first element, which is a flag, is set.
hlo::Value is_leading_flag_set(const LoweredOp& op);

constexpr double epsilon_of(DType dtype) { return dtype == f64 ? 0x1p-52 : 0x1p-23; }

}  // namespace pullback::detail
