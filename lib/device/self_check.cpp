#include "device/self_check.hpp"

#include <cmath>
#include <map>

#include "core/failure.hpp"
#include "core/modes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// Results by the name that an error gives them.
using Probes = std::map<std::string, Tensor>;
using ProbeFunction = Probes (*)(const Tensor&, const Tensor&);

/// `tolerance` is relative to each element, or to `least_scale` if that is larger.
void expect_agreement(const Device& device, const Probes& found, const Probes& expected, double tolerance,
                      double least_scale) {
  for (const auto& [name, tensor] : expected) {
    const std::vector<double> right = tensor.to_vector<double>();
    const std::vector<double> given = found.at(name).to_vector<double>();
    for (std::size_t i = 0; i < right.size(); ++i) {
      const bool is_same = given[i] == right[i] || (std::isnan(given[i]) && std::isnan(right[i]));
      const double scale = std::max(std::abs(right[i]), least_scale);
      if (is_same || (std::isfinite(right[i]) && std::abs(given[i] - right[i]) <= tolerance * scale)) continue;
      fail("device", device.name(), " cannot be trusted: for ", name, " it gives ", given[i], " where the CPU gives ",
           right[i], ". Try another version of its plugin or driver");
    }
  }
}

std::vector<Tensor> probe_values(ProbeFunction function, const Tensor& x, const Tensor& y) {
  std::vector<Tensor> values;
  for (const auto& entry : function(x, y)) values.push_back(entry.second.detach());
  return values;
}

/// Runs `function` on each pair of arguments in turn, so that a value which is kept from an earlier call shows.
void compare(const Device& device, ProbeFunction function, const std::vector<std::pair<Tensor, Tensor>>& arguments,
             double tolerance, double least_scale) {
  const auto on_device = jit(probe_values, {.device = device.with({})}, function);
  for (const auto& [x, y] : arguments) {
    const Probes expected = function(x, y);
    Probes found;
    const std::vector<Tensor> values = on_device(x, y);
    for (const auto& entry : expected) found.emplace(entry.first, values[found.size()]);
    expect_agreement(device, found, expected, tolerance, least_scale);
  }
}

Tensor gradient_of_sum(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  return grad([&](const Tensor& at) { return sum(function(at)); })(x);
}

Probes known_traps(const Tensor& x, const Tensor& matrix) {
  return {
      {"the maximum of 0 and NaN", maximum(0, x)},
      {"the slope of a branch that is not taken",
       gradient_of_sum([](const Tensor& v) { return where(v > 2, sqrt(v), 0); }, x)},
      {"a quotient of a quotient", x / x / x},
      {"a sum that rounds", (x + 1e8) - 1e8},
      {"a product with false", x * (x < 0).to(f32)},
      {"rounding to bf16", x.to(bf16).to(f32)},
      {"a matrix product", matmul(matrix, transpose(matrix))},
  };
}

Probes pointwise_probes(const Tensor& x, const Tensor& /*unused*/) {
  using Unary = Tensor (*)(const Tensor&);
  const std::map<std::string, Unary> functions{
      {"abs", abs},         {"asinh", asinh},       {"atan", atan},   {"cos", cos},   {"cosh", cosh}, {"erf", erf},
      {"erfc", erfc},       {"exp", exp},           {"expm1", expm1}, {"gelu", gelu}, {"log", log},   {"log1p", log1p},
      {"mish", mish},       {"relu", relu},         {"rsqrt", rsqrt}, {"sign", sign}, {"silu", silu}, {"sin", sin},
      {"sigmoid", sigmoid}, {"softplus", softplus}, {"sqrt", sqrt},   {"tanh", tanh}};
  Probes probes;
  for (const auto& [name, function] : functions) {
    probes[name] = function(x);
    probes["the slope of " + name] = gradient_of_sum(function, x);
  }
  return probes;
}

Probes array_probes(const Tensor& images, const Tensor& weights) {
  const Tensor labels = argmax(reshape(images, {16, -1}), 1) * 0 + arange(16);
  const std::map<std::string, std::function<Tensor(const Tensor&)>> functions{
      {"attention", [](const Tensor& x) { return attention(x, x, x, {.causal = true}); }},
      {"avg_pool2d", [](const Tensor& x) { return avg_pool2d(x, 3, {.stride = 2, .padding = 1}); }},
      {"batch_norm", [](const Tensor& x) { return batch_norm(x, {}, {}) * x; }},
      {"conv2d", [&](const Tensor& x) { return conv2d(x, weights, {}, {.stride = 2, .padding = 1}); }},
      {"conv2d's weights", [](const Tensor& x) { return conv2d(x, narrow(narrow(x, 2, 0, 3), 3, 0, 3)); }},
      {"cross_entropy",
       [&](const Tensor& x) {
         return cross_entropy(reshape(x, {16, -1}), labels);
       }},
      {"cumsum", [](const Tensor& x) { return cumsum(x, 2); }},
      {"embedding",
       [&](const Tensor& x) {
         return embedding(remainder(labels, 5), reshape(x, {16, -1}));
       }},
      {"layer_norm", [](const Tensor& x) { return layer_norm(x, {8}) * x; }},
      {"matmul", [](const Tensor& x) { return matmul(x, x); }},
      {"max_pool2d", [](const Tensor& x) { return max_pool2d(x, 3, {.stride = 2, .padding = 1}); }},
      {"sort", [](const Tensor& x) { return sort(x) * x; }},
  };
  Probes probes;
  for (const auto& [name, function] : functions) {
    probes[name] = function(images);
    probes["the slope of " + name] = gradient_of_sum([&f = function](const Tensor& x) { return sin(f(x)); }, images);
  }
  return probes;
}

Tensor special_values() {
  return tensor({0.0F, -0.0F, 1e-30F, 0.3F, -0.7F, 1.00390625F, 3.0F, -12.0F, HUGE_VALF, -HUGE_VALF, NAN});
}

}  // namespace

void detail::check_known_traps(const Device& device) {
  const ModeScope plain({});
  // Each product is exact in f32, and would lose its last term in TF32. A smaller one would not reach cuBLAS.
  const Tensor matrix = where(eye(128) > 0, 1 + 0x1p-14, zeros({}));
  compare(device, known_traps, {{special_values(), matrix}, {special_values(), 2 * matrix}}, 1e-6, 0);
}

void Device::check() const {
  if (!*this) fail("Device::check", "there is no device to check. Use Device::find");
  const ModeScope plain({});
  check_known_traps(*this);
  Rng rng{1};
  for (const DType dtype : {f32, f64}) {
    const double tolerance = dtype == f32 ? 2e-4 : 1e-10;
    compare(*this, pointwise_probes, {{special_values().to(dtype), zeros({})}}, tolerance, 1e-2);
    compare(*this, array_probes, {{randn({4, 4, 8, 8}, rng, dtype), randn({6, 4, 3, 3}, rng, dtype)}}, tolerance, 1);
  }
}

}  // namespace pullback
