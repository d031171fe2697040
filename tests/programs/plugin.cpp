// A plugin with thread-local storage of its own, as a Python extension might have.
#include <pullback/pullback.hpp>
#include <pullback/real.hpp>
#include <random>

namespace {
thread_local std::mt19937 generator;
}  // namespace

extern "C" double slope_of_square(double at) {
  generator();
  const pullback::Tensor x = pullback::variable(pullback::scalar(at));
  const auto square = [](auto y) { return y[0] * y[0]; };
  std::array point{at}, taped{0.0}, replayed{0.0};
  pullback::real::gradient(square, point, taped);
  pullback::real::jit(square).gradient(point, replayed);
  return (pullback::square(x).backward()[x].item() + taped[0] + replayed[0]) / 3;
}
