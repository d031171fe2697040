// Calls within calls.
#pragma once

#include <pullback/real/derivatives.hpp>

namespace pullback::real::inner {

/// Calls `function` on a trace of its own, and does what it did on the tape of the call that is under way.
std::vector<Real> through_trace(const VectorFunction<Traced>& function, std::span<const Real> x);

}  // namespace pullback::real::inner
