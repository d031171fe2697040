// What is worked out once about a graph that has been read, to run it sooner.
#pragma once

#include "onnx/runtime/graph.hpp"

namespace pullback::detail::importing {

/// For a graph with no parameters: lets its products keep their matrices packed.
void pack_constant_weights(Graph& graph);

/// Before opset 20, a GELU is written as five nodes. Our one op is quicker, and saves less for its gradient.
void fuse_gelus(Graph& graph);

/// Drops the steps that no output needs, and notes where each value is read for the last time.
void schedule(Graph& graph);

}  // namespace pullback::detail::importing
