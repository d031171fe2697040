// Every element makes a proposal in each turn of a loop, and keeps the first that is accepted. The loop has a generator
// of its own, so the caller's moves on by the same count however many turns it takes.
#include "distributions/samplers.hpp"

#include <pullback/detail/slopes.hpp>

#include "distributions/parameters.hpp"
#include "solve/iteration.hpp"

namespace pullback::distributions {

using namespace detail;

namespace {

/// Applies `body` to a state whose first tensor says which elements are still waiting, until none is.
Tensors while_any_waits(const Tensors& first, const std::function<Tensors(const Tensors&)>& body) {
  // By then the chance that one still waits is below 10⁻³⁰. But while `fit` compares rows, every draw is the same.
  constexpr int most_turns = 80;
  Tensors state = first;
  state.push_back(zeros({}, f64));
  const auto goes_on = [](const Tensors& now) { return any(now.front()) & (now.back() < most_turns); };
  const auto counted = [&](const Tensors& now) {
    Tensors next = body(now);
    next.push_back(now.back() + 1);
    return next;
  };
  // Tracing the body pays on many elements, since its ops are then fused.
  constexpr std::int64_t least_to_trace = 4096;
  const bool runs_eagerly = may_adapt_to_values() && first.front().size() < least_to_trace;
  return runs_eagerly ? repeat_while(goes_on, counted, state) : while_list(goes_on, counted, state, {});
}

struct Proposal {
  Tensor value, is_accepted;
};

/// Where `is_wanted`, the first proposal that is accepted. Elsewhere it is `otherwise`.
Tensor by_rejection(const Tensor& is_wanted, const Tensor& otherwise, Rng& rng,
                    const std::function<Proposal(Rng&)>& propose) {
  Rng own = rng.split(0);
  rand({}, rng);
  const auto turn = [&](const Tensors& state) {
    const Proposal proposal = propose(own);
    return Tensors{state[0] & !proposal.is_accepted, where(state[0] & proposal.is_accepted, proposal.value, state[1])};
  };
  return while_any_waits({is_wanted, otherwise}, turn)[1];
}

/// On (0, 1].
Tensor positive_uniform(const Shape& shape, Rng& rng) { return 1 - rand(shape, rng, f64); }

/// Marsaglia and Tsang (2000), for a concentration of at least 1.
Tensor gamma_variate(const Tensor& concentration, const Shape& shape, Rng& rng) {
  const Tensor centre = concentration - 1.0 / 3;
  const Tensor spread = rsqrt(9 * centre);
  const auto propose = [&](Rng& own) -> Proposal {
    const Tensor normal = randn(shape, own, f64);
    const Tensor step = spread * normal;
    const Tensor growth = step * (3 + step * (3 + step));  // (1 + step)³ − 1
    const Tensor bound = square(normal) / 2 + centre * (3 * log1p(step) - growth);
    const Tensor root = 1 + step;
    return {centre * root * square(root), (step > -1) & (log(positive_uniform(shape, own)) < bound)};
  };
  return by_rejection(broadcast_to(ones({}, boolean), shape), broadcast_to(concentration, shape), rng, propose);
}

/// The variate moves with its concentration so that its quantile stays (Figurnov, Mohamed and Mnih, 2018).
Tensor with_gradient_at_its_quantile(const Tensor& concentration, const Tensor& variate) {
  const auto rule = [](const Tensor& g, const Tensors& x, const Tensor& y) {
    const Tensor slope = -gammainc_partial(x[0], y, {.a = 1}) / gammainc_partial(x[0], y, {.x = 1});
    return Tensors{sum_to(chain(g, slope), x[0].shape()), Tensor()};
  };
  return custom_vjp([](const Tensor& /*concentration*/, const Tensor& value) { return value; }, rule)(concentration,
                                                                                                      variate);
}

/// Counts up until the running sum of the chances passes a uniform draw. That is quick for a small rate.
Tensor poisson_by_inversion(const Tensor& rate, const Shape& shape, Rng& rng) {
  const Tensor chance_of_none = broadcast_to(exp(-rate), shape);
  const Tensor excess = rand(shape, rng, f64) - chance_of_none;
  const auto turn = [&](const Tensors& state) {
    const Tensor& waits = state[0];
    const Tensor count = state[1] + waits;
    const Tensor chance = state[2] * rate / maximum(count, 1);
    const Tensor left = state[3] - chance;
    return Tensors{waits & (left >= 0) & (chance > 0x1p-60), count, chance, left};
  };
  return while_any_waits({excess >= 0, zeros(shape, f64), chance_of_none, excess}, turn)[1];
}

/// Hörmann's transformed rejection (1993), for a rate of at least 10.
Proposal poisson_proposal(const Tensor& rate, const Shape& shape, Rng& rng) {
  const Tensor b = 0.931 + 2.53 * sqrt(rate);
  const Tensor a = 0.02483 * b - 0.059;
  const Tensor u = rand(shape, rng, f64) - 0.5;
  const Tensor v = positive_uniform(shape, rng);
  const Tensor margin = 0.5 - abs(u);
  const Tensor count = floor((2 * a / margin + b) * u + rate + 0.43);
  const Tensor is_under_squeeze = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2));
  const Tensor log_height = log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / square(margin) + b));
  const Tensor is_under_mass = log_height <= log_poisson_chance(count, rate);
  return {count, is_under_squeeze | ((count >= 0) & ((margin >= 0.013) | (v <= margin)) & is_under_mass)};
}

}  // namespace

// A variate of concentration a is one of a + 1, times a uniform draw to the power 1 / a. That holds for every a, and in
// logarithms nothing underflows.
Tensor log_gamma_variate(const Tensor& concentration, const Shape& shape, Rng& rng) {
  const Tensor a = concentration.to(f64);
  const Tensor raised = a + 1;
  const Tensor variate = with_gradient_at_its_quantile(raised, gamma_variate(raised.detach(), shape, rng));
  return log(variate) + log(positive_uniform(shape, rng)) / a;
}

Tensor poisson_variate(const Tensor& rate, const Shape& shape, Rng& rng) {
  constexpr double least_for_rejection = 10;
  const Tensor fixed = rate.detach().to(f64);
  const Tensor is_large = fixed >= least_for_rejection;
  const Tensor of_small = poisson_by_inversion(where(is_large, 0, fixed), shape, rng);
  const Tensor large = maximum(fixed, least_for_rejection);
  return by_rejection(broadcast_to(is_large, shape), of_small, rng,
                      [&](Rng& own) { return poisson_proposal(large, shape, own); });
}

}  // namespace pullback::distributions
