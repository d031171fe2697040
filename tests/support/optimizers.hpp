// Optimizers of several kinds in one list.
#pragma once

#include <functional>
#include <memory>
#include <pullback/pullback.hpp>

namespace pullback::test {

using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(const Parameters&)>;

template <class Kind, class Options>
MakeOptimizer maker(Options options) {
  return [=](const Parameters& parameters) { return std::make_unique<Kind>(parameters, options); };
}

}  // namespace pullback::test
