// The gradient of a traced function, with its own derivative, in two passes over the trace.
#pragma once

#include "real/trace.hpp"

namespace pullback::real::inner {

/// Gives `y` and then its gradient by `x`, which are the trace's inputs, as scalars of the call that is under way. It
/// gives nothing if the trace has calls or meets a slope that is not finite.
template <class T>
std::optional<std::vector<T>> value_and_gradient(ScalarTrace& trace, const Traced& y, std::span<const T> x);

}  // namespace pullback::real::inner
