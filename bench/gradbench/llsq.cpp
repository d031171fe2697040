// llsq: the gradient of ½ Σ (sign(t) − x₀ − x₁t − x₂t² − …)² by x, over evenly spaced t from −1 to 1.
// The sizes are the points and the coefficients.
#include "tasks.hpp"

namespace bench {
namespace llsq {
namespace {

Inputs make_inputs(const Sizes& sizes, pb::Rng& rng) {
  return {{"x", pb::rand({sizes[1]}, rng)}, {"n", pb::tensor({sizes[0]})}};
}

std::int64_t points_in(const Inputs& inputs) { return inputs.at("n").to_vector<std::int64_t>()[0]; }

/// By Horner's rule.
Tensor squared_error(const Tensor& x, const Tensor& t) {
  const Tensors coefficients = pb::unbind(x);
  Tensor fitted = coefficients.back();
  for (std::size_t j = coefficients.size() - 1; j > 0; --j) fitted = fitted * t + coefficients[j - 1];
  return 0.5 * pb::sum(pb::square(pb::sign(t) - fitted));
}

// Each call makes t and passes it in. As a constant of the trace, its powers could be computed once for all calls.
Call with_tensors(const Inputs& inputs) {
  const auto gradient = pb::jit([](const Tensor& x, const Tensor& t) { return pb::grad(squared_error)(x, t); });
  return [gradient, x = inputs.at("x"), points = points_in(inputs)] {
    return Tensors{gradient(x, pb::linspace(-1, 1, points))};
  };
}

const auto scalar_squared_error = []<class T>(std::span<const T> x, const Numbers& times) {
  T total = 0;
  for (const double t : times) {
    T fitted = x.back();
    for (std::size_t j = x.size() - 1; j > 0; --j) fitted = fitted * t + x[j - 1];
    total += square(real::sign(t) - fitted);
  }
  return T(0.5 * total);
};

Call on_tape(const Inputs& inputs) {
  const auto error = [](std::span<const pb::Real> x, std::int64_t points) {
    return scalar_squared_error(x, pb::linspace(-1, 1, points).to_vector<double>());
  };
  return gradient_on_tape(error, numbers_of({inputs.at("x")}), points_in(inputs));
}

}  // namespace
}  // namespace llsq

Task llsq_task() {
  return {
      "llsq", {{16, 128}, {16'392, 128}}, llsq::make_inputs, {{"jit", llsq::with_tensors}, {"tape", llsq::on_tape}}};
}

}  // namespace bench
