/// @file
/// Looking at a graph.
#pragma once

#include <pullback/tensor.hpp>
#include <string>

namespace pullback {

/// The graph under `result` in Graphviz's DOT language, with names and shapes. It works after `backward()` too.
std::string to_dot(const Tensor& result);

}  // namespace pullback
