// A plugin with thread-local storage of its own, as a Python extension might have.
#include <pullback/pullback.hpp>
#include <random>

namespace {
thread_local std::mt19937 generator;
}  // namespace

extern "C" double slope_of_square(double at) {
  generator();
  const pullback::Tensor x = pullback::variable(pullback::scalar(at));
  return pullback::square(x).backward()[x].item();
}
