#include "solve/ode_steps.hpp"

#include "core/node.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {
namespace {

using Weights = std::array<double, 7>;

/// Of as many terms as there are so far.
Tensor weighted_sum(const Weights& weights, const Tensors& terms) {
  Tensor total = weights[0] * terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    if (weights[i] != 0) total += weights[i] * terms[i];
  }
  return total;
}

OdeStep dormand_prince(const Dynamics& f, const Tensor& t, const Tensor& y, const Tensor& h) {
  static constexpr std::array<Weights, 6> stages{
      {{1.0 / 5},
       {3.0 / 40, 9.0 / 40},
       {44.0 / 45, -56.0 / 15, 32.0 / 9},
       {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
       {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
       {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84}}};
  static constexpr std::array shares_of_step{1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1.0, 1.0};
  static constexpr Weights of_error{71.0 / 57600,      0,          -71.0 / 16695, 71.0 / 1920,
                                    -17253.0 / 339200, 22.0 / 525, -1.0 / 40};
  const Tensor length = h.to(y.dtype());
  Tensors rates{f(t, y)};
  Tensor reached;
  for (std::size_t i = 0; i < stages.size(); ++i) {
    reached = y + length * weighted_sum(stages[i], rates);
    rates.push_back(f(t + shares_of_step[i] * h, reached));
  }
  return {reached, length * weighted_sum(of_error, rates)};
}

// Each stage solves (I − γ h J) kᵢ = γ (h f(t + cᵢ h, y + Σ aᵢⱼ kⱼ) + Σ bᵢⱼ kⱼ + dᵢ h² ∂f/∂t).
OdeStep rodas(const Dynamics& f, const Tensor& t, const Tensor& y, const Tensor& h) {
  constexpr double gamma = 0.25;
  static constexpr std::array<Weights, 6> a{
      {{},
       {1.544},
       {0.9466785280815826, 0.2557011698983284},
       {3.314825187068521, 2.896124015972201, 0.9986419139977817},
       {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895},
       {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1}}};
  static constexpr std::array<Weights, 6> b{
      {{},
       {-5.6688},
       {-2.430093356833875, -0.2063599157091915},
       {-0.1073529058151375, -9.594562251023355, -20.47028614809616},
       {7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616},
       {8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054}}};
  static constexpr std::array c{0.0, 0.386, 0.21, 0.63, 1.0, 1.0};
  static constexpr std::array d{0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0};

  const std::int64_t n = y.size();
  const Tensor length = h.to(y.dtype());
  const Tensor jacobian_of_f = reshape(jacobian_at([&](const Tensor& at) { return f(t, at); }, y), {n, n});
  const auto [rate, drift] = jvp_at([&](const Tensor& time) { return f(time, y); }, t, ones({}, t.dtype()));
  const Tensor inverse = inv(eye(n, y.dtype()) - gamma * length * jacobian_of_f);
  Tensors k;
  Tensor reached = y;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (i > 0) reached = y + weighted_sum(a[i], k);
    Tensor right_side = length * (i == 0 ? rate : f(t + c[i] * h, reached));
    if (i > 0) right_side += weighted_sum(b[i], k);
    if (d[i] != 0) right_side += d[i] * length * length * drift;
    k.push_back(gamma * reshape(matmul(inverse, reshape(right_side, {n, 1})), y.shape()));
  }
  return {reached + k.back(), k.back()};
}

}  // namespace

const OdeMethod explicit_method{dormand_prince, 5};
const OdeMethod stiff_method{rodas, 4};

}  // namespace pullback::detail
