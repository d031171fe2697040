// saddle: the x that minimises the maximum over y of |x|² − |y|², and then the y that maximises it there. Both are
// found by gradient descent from the same start, so the outer gradient passes through the inner descent and its
// gradients. Both levels use reverse mode. The size is that of x and of y.
#include "descent.hpp"

namespace bench {
namespace saddle {
namespace {

Inputs make_inputs(const Sizes& /*sizes*/, pb::Rng& /*rng*/) { return {{"start", pb::tensor({1.0, 1.0})}}; }

using Point = std::array<double, 2>;

auto payoff(const auto& x, const auto& y) { return x[0] * x[0] + x[1] * x[1] - (y[0] * y[0] + y[1] * y[1]); }

template <class T>
std::array<T, 2> best_reply(std::span<const T> x, const auto& start) {
  const auto loss = [&]<class Inner>(std::span<const Inner> y) { return Inner(-payoff(x, y)); };
  return descend_on_tape(loss, std::array<T, 2>{start[0], start[1]});
}

const auto worst_payoff = []<class T>(std::span<const T> x, const auto& start) {
  return T(payoff(x, best_reply(x, start)));
};

Tensors with_reply(const Point& best, const Point& start) {
  const Point reply = best_reply<double>(best, start);
  return {pb::tensor({best[0], best[1], reply[0], reply[1]})};
}

Point start_in(const Inputs& inputs) { return {inputs.at("start").at({0}), inputs.at("start").at({1})}; }

/// The start is passed as a tensor. As a constant of the trace, it would let the inner descent be done only once.
Call by_real_jit(const Inputs& inputs) {
  return [worst = real::jit(worst_payoff), start = start_in(inputs), inner_start = inputs.at("start")] {
    const auto value_at = [&](const Point& x) { return worst(x, inner_start); };
    const auto gradient_at = [&](const Point& x) {
      Point gradient;
      worst.gradient(x, gradient, inner_start);
      return gradient;
    };
    return with_reply(descend(value_at, gradient_at, start), start);
  };
}

Call on_tape(const Inputs& inputs) {
  return [start = start_in(inputs)] {
    return with_reply(descend_on_tape([&](auto x) { return worst_payoff(x, start); }, start), start);
  };
}

}  // namespace
}  // namespace saddle

Task saddle_task() {
  return {"saddle", {{2}}, saddle::make_inputs, {{"real_jit", saddle::by_real_jit}, {"tape", saddle::on_tape}}};
}

}  // namespace bench
