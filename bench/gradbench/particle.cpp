// particle: a charge flies past two fixed ones, at (10, 10 − w) and (10, 0). Gradient descent finds the w at which it
// crosses the x axis at the origin. The force in each Euler step is a gradient too, so derivatives nest.
// The size is that of w.
#include "descent.hpp"

namespace bench {
namespace particle {
namespace {

constexpr double time_step = 0.1;

Inputs make_inputs(const Sizes& /*sizes*/, pb::Rng& /*rng*/) { return {{"w", pb::scalar(0)}}; }

struct Flight {
  Tensor position;
  Tensor velocity;
};

/// The square of where the charge crosses the x axis.
Tensor squared_miss(const Tensor& w) {
  const Tensor upper = pb::tensor({10.0, 10.0}) - w * pb::tensor({0.0, 1.0});
  const Tensor charges = pb::stack({upper, pb::tensor({10.0, 0.0})});
  const auto potential = [&](const Tensor& x) { return pb::sum(1 / pb::sqrt(pb::sum(pb::square(x - charges), 1))); };
  const auto stays_above = [](const Flight& now) { return now.position[1] + time_step * now.velocity[1] > 0; };
  const auto step = [&](const Flight& now) {
    return Flight{now.position + time_step * now.velocity,
                  now.velocity - time_step * pb::grad(potential)(now.position)};
  };
  const Flight last = pb::while_loop(stays_above, step, Flight{pb::tensor({0.0, 8.0}), pb::tensor({0.75, 0.0})});
  return pb::square(last.position[0] - last.position[1] / last.velocity[1] * last.velocity[0]);
}

/// With one unknown, a forward pass gives the whole gradient, and need not run the flight again as a reverse pass does.
Call with_loop(const Inputs& inputs) {
  const auto best_w = [](const Tensor& start) {
    const auto miss_and_slope = [](const Tensor& w) { return pb::jvp(squared_miss, w, pb::scalar(1)); };
    return Tensors{descend_in_loop(miss_and_slope, start)};
  };
  return under_jit(best_w, inputs.at("w"));
}

template <class T>
std::array<T, 2> potential_gradient(const std::array<T, 2>& position, const T& w) {
  using std::sqrt;
  const auto potential = [&]<class Inner>(std::span<const Inner> x) {
    const Inner across = square(x[0] - 10);
    return Inner(1 / sqrt(across + square(x[1] - 10 + w)) + 1 / sqrt(across + square(x[1])));
  };
  std::array<T, 2> gradient;
  real::gradient(potential, std::span<const T>(position), std::span<T>(gradient));
  return gradient;
}

const auto scalar_squared_miss = []<class T>(std::span<const T> w) {
  std::array<T, 2> position{0, 8};
  std::array<T, 2> velocity{0.75, 0};
  while (position[1] + time_step * velocity[1] > 0) {
    const std::array<T, 2> gradient = potential_gradient(position, w[0]);
    for (int i = 0; i < 2; ++i) {
      position[i] += time_step * velocity[i];
      velocity[i] -= time_step * gradient[i];
    }
  }
  const T miss = position[0] - position[1] / velocity[1] * velocity[0];
  return T(miss * miss);
};

/// Forward mode by w, over reverse mode for the force.
Call with_duals(const Inputs& inputs) {
  using Point = std::array<double, 1>;
  return [start = Point{inputs.at("w").item()}] {
    const auto value_at = [](const Point& w) { return scalar_squared_miss(std::span<const double>(w)); };
    const auto gradient_at = [](const Point& w) {
      return Point{real::jvp(scalar_squared_miss, w, Point{1}).tangents[0]};
    };
    return Tensors{pb::scalar(descend(value_at, gradient_at, start)[0])};
  };
}

Call on_tape(const Inputs& inputs) {
  return [w = inputs.at("w").item()] {
    return Tensors{pb::scalar(descend_on_tape(scalar_squared_miss, std::array{w})[0])};
  };
}

}  // namespace
}  // namespace particle

Task particle_task() {
  return {"particle",
          {{1}},
          particle::make_inputs,
          {{"loop", particle::with_loop}, {"dual", particle::with_duals}, {"tape", particle::on_tape}}};
}

}  // namespace bench
