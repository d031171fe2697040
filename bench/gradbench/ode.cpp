// ode: y₀′ = x₀ and yᵢ′ = xᵢ yᵢ₋₁, from y = 0 at time 0 to time 2, by Runge-Kutta steps of order 4. The result is the
// gradient of the last element of y by x. The sizes are the elements and the steps.
// A step reaches four elements further, so at GradBench's sizes the gradient is 0. At the first size here it is not.
#include "tasks.hpp"

namespace bench {
namespace ode {
namespace {

constexpr double last_time = 2;

Inputs make_inputs(const Sizes& sizes, pb::Rng& rng) {
  return {{"x", pb::rand({sizes[0]}, rng)}, {"s", pb::tensor({sizes[1]})}};
}

std::int64_t steps_in(const Inputs& inputs) { return inputs.at("s").to_vector<std::int64_t>()[0]; }

Tensor last_element(const Tensor& x, std::int64_t steps) {
  const double h = last_time / static_cast<double>(steps);
  const auto rate = [&](const Tensor& y) { return x * pb::concat({pb::ones({1}), pb::slice(y, 0, 0, -1)}, 0); };
  const auto step = [&](const Tensor& y) {
    const Tensor k1 = rate(y);
    const Tensor k2 = rate(y + h / 2 * k1);
    const Tensor k3 = rate(y + h / 2 * k2);
    const Tensor k4 = rate(y + h * k3);
    return y + h / 6 * (k1 + 2 * (k2 + k3) + k4);
  };
  return pb::iterate(steps, step, pb::zeros_like(x))[-1];
}

Call with_loop(const Inputs& inputs) {
  const auto gradient = [](const Tensor& x, std::int64_t steps) { return Tensors{pb::grad(last_element)(x, steps)}; };
  return under_jit(gradient, inputs.at("x"), steps_in(inputs));
}

/// Writes the rate at y + h k.
template <class T>
void write_rate(std::span<const T> x, const std::vector<T>& y, double h, const std::vector<T>& k,
                std::vector<T>& rate) {
  rate[0] = x[0];
  for (std::size_t i = 1; i < x.size(); ++i) rate[i] = x[i] * (y[i - 1] + h * k[i - 1]);
}

const auto scalar_last_element = []<class T>(std::span<const T> x, std::int64_t steps) {
  const double h = last_time / static_cast<double>(steps);
  std::vector<T> y(x.size(), T(0));
  std::vector<T> k1 = y;
  std::vector<T> k2 = y;
  std::vector<T> k3 = y;
  std::vector<T> k4 = y;
  for (std::int64_t step = 0; step < steps; ++step) {
    k1[0] = x[0];
    for (std::size_t i = 1; i < x.size(); ++i) k1[i] = x[i] * y[i - 1];
    write_rate(x, y, h / 2, k1, k2);
    write_rate(x, y, h / 2, k2, k3);
    write_rate(x, y, h, k3, k4);
    for (std::size_t i = 0; i < x.size(); ++i) y[i] += h / 6 * (k1[i] + 2 * (k2[i] + k3[i]) + k4[i]);
  }
  return y.back();
};

Call on_tape(const Inputs& inputs) {
  return gradient_on_tape(scalar_last_element, numbers_of({inputs.at("x")}), steps_in(inputs));
}

}  // namespace
}  // namespace ode

Task ode_task() {
  return {"ode",
          {{20, 100}, {1000, 1}, {10'000, 100}},
          ode::make_inputs,
          {{"loop", ode::with_loop}, {"tape", ode::on_tape}}};
}

}  // namespace bench
