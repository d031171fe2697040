// lse: the gradient of log Σ exp(x), written with a maximum and a sum, and not with the op `logsumexp`.
// The size is the length of x.
#include <algorithm>

#include "tasks.hpp"

namespace bench {
namespace lse {
namespace {

Inputs make_inputs(const Sizes& sizes, pb::Rng& rng) { return {{"x", pb::rand({sizes[0]}, rng)}}; }

Tensor log_sum_exp(const Tensor& x) {
  const Tensor largest = pb::max(x);
  return largest + pb::log(pb::sum(pb::exp(x - largest)));
}

Call with_tensors(const Inputs& inputs) {
  return under_jit([](const Tensor& x) { return Tensors{pb::grad(log_sum_exp)(x)}; }, inputs.at("x"));
}

const auto scalar_log_sum_exp = []<class T>(std::span<const T> x) {
  T largest = x[0];
  for (const T& value : x) largest = std::max(largest, value);
  T total = 0;
  for (const T& value : x) total += exp(value - largest);
  return T(largest + log(total));
};

Call on_tape(const Inputs& inputs) { return gradient_on_tape(scalar_log_sum_exp, numbers_of({inputs.at("x")})); }

}  // namespace
}  // namespace lse

Task lse_task() {
  return {"lse", {{2500}, {1'280'000}}, lse::make_inputs, {{"jit", lse::with_tensors}, {"tape", lse::on_tape}}};
}

}  // namespace bench
