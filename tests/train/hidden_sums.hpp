// Losses that add up over the rows, though a look at the first rows in evaluation mode would not show it.
#pragma once

#include <functional>
#include <pullback/pullback.hpp>

namespace pullback::test {

struct HiddenSum {
  struct Given {
    Tensor p;
    Tensor x;
    Rng& rng;
    bool is_training;
    double epochs_done;
  };

  const char* name;
  double expected;  ///< Each loss is linear in p but for a hinge, and the rows are 0 to 7, whose sum is 28.
  std::function<Tensor(const Given&)> loss;

  /// What p becomes from 0 in two epochs of one step, with a rate of 1.
  Tensor trained(const Device& device) const {
    const Parameter p = parameter(zeros({}, f64));
    optim::Sgd sgd({p}, {.lr = 1});
    Rng rng{1};
    const nn::Dropout mode(0.5, rng);
    double epochs_done = 0;
    fit(
        [&](const Tensor& x) {
          return loss({p, x, rng, mode.training(), epochs_done});
        },
        {arange(8.0).to(f64)}, sgd,
        {.batching = Batching::mini_batch(4),
         .epochs = 2,
         .on_epoch = [&](const Epoch&) { ++epochs_done; },
         .progress = false,
         .generators = {&rng},
         .accumulate = 2,
         .device = device});
    return p.value();
  }
};

inline std::vector<HiddenSum> hidden_sums() {
  using Given = const HiddenSum::Given&;
  const auto noisy = [](Given a) { return a.p * a.x + randn(a.x.shape(), a.rng, f64); };
  return {
      {"noise", -56, [=](Given a) { return sum(noisy(a)); }},
      {"noise, divided within", -7, [=](Given a) { return sum(noisy(a) / a.x.size()); }},
      {"zeros", -56, [](Given a) { return sum(a.p * a.x); }},
      {"only in training", -112, [](Given a) { return a.is_training ? 2 * sum(a.p * a.x) : sum(a.p * a.x); }},
      {"a later term", -84,
       [](Given a) { return a.epochs_done > 0 ? sum(a.p * a.x) + sum(a.x * a.p) : sum(a.p * a.x); }},
      {"a weight that starts at 0", -84,
       [](Given a) { return sum(a.p * a.x) + a.epochs_done * static_cast<double>(a.x.size()) * mean(a.p * a.x); }},
      {"a penalty over the rows", -7.25, [](Given a) { return mean(a.p * a.x) + a.p / a.x.size(); }},
      {"a penalty that starts at 0", -7 + 8,
       [](Given a) { return mean(a.p * a.x) + relu(-a.p - 1) * static_cast<double>(a.x.size()); }},
      {"shares that start at 0", -7 + 3.5,
       [](Given a) { return mean(a.p * a.x) + sum(relu(-a.p - 1) * a.x / a.x.size()); }},
      {"a mean times the rows", -56, [](Given a) { return mean(a.p * a.x) * a.x.size(); }},
  };
}

}  // namespace pullback::test
