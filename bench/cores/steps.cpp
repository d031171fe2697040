#include "steps.hpp"

#include <chrono>
#include <set>

#include "../survey/job.hpp"
#include "../workloads.hpp"

namespace cores {
namespace {

namespace pb = pullback;
using pb::Tensor;

void add_other_benchmarks(Steps& all) {
  const std::set<std::string> wanted{"fashion",        "wide",          "conv",      "transformer",
                                     "resnet/infer_1", "resnet/step_8", "gpt2/step", "gpt2/decode"};
  for (const bench::Workload& workload : bench::workloads()) {
    if (!wanted.contains(workload.name)) continue;
    all.emplace_back(workload.name, [&workload]() -> Step {
      bench::Inputs inputs;
      return workload.make(inputs);
    });
  }
  for (const auto& [name, make] : survey::model_jobs()) {
    if (wanted.contains(name)) all.emplace_back(name, [make] { return make().modes.at("eager"); });
  }
}

/// An epoch of the fashion network.
Step fitting(const pb::Dataset& data) {
  pb::Rng rng{1};
  const pb::nn::Sequential net{pb::nn::Linear(784, 256, rng), pb::tanh, pb::nn::Linear(256, 128, rng), pb::tanh,
                               pb::nn::Linear(128, 10, rng)};
  const auto adam = std::make_shared<pb::optim::Adam>(net.parameters());
  return [=] {
    const auto loss_of = [&](const Tensor& x, const Tensor& y) { return pb::cross_entropy(net(x), y); };
    pb::fit(loss_of, data, *adam, {.batching = pb::Batching::mini_batch(128), .epochs = 1, .progress = false});
  };
}

pb::Dataset noise_images() {
  pb::Rng rng{1};
  const Tensor images = pb::randn({64 * 128, 784}, rng);
  return {images, pb::randint(0, 10, {64 * 128}, rng)};
}

/// Each batch takes 0.8 ms to make.
pb::Dataset slowly_made(const pb::Dataset& data) {
  const auto make = [data](std::span<const std::int64_t> samples) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(800);
    std::vector<Tensor> rows = data.rows(pb::tensor(samples));
    while (std::chrono::steady_clock::now() < end) continue;
    return rows;
  };
  return pb::Dataset::on_demand(data.size(), make, {.thread_safe = true});
}

/// On a positive definite matrix.
void add_factorisation(Steps& all, const std::string& name, int order, void (*factorise)(const Tensor&)) {
  all.emplace_back(name + '/' + std::to_string(order), [=]() -> Step {
    pb::Rng rng{1};
    const Tensor a = pb::randn({order, order}, rng, pb::f64);
    return std::bind_front(factorise, pb::matmul(a, pb::transpose(a)) + order * pb::eye(order, pb::f64));
  });
}

}  // namespace

Steps steps() {
  Steps all;
  add_other_benchmarks(all);
  all.emplace_back("fit", [] { return fitting(noise_images()); });
  all.emplace_back("fit/on_demand", [] { return fitting(slowly_made(noise_images())); });
  add_factorisation(all, "cholesky", 2000, [](const Tensor& a) { pb::cholesky(a); });
  add_factorisation(all, "solve", 2000, [](const Tensor& a) { pb::solve(a, pb::slice(a, 1, 0, 8)); });
  add_factorisation(all, "qr", 1000, [](const Tensor& a) { pb::qr(a); });
  add_factorisation(all, "eigh", 1000, [](const Tensor& a) { pb::eigh(a); });
  add_factorisation(all, "svd", 1000, [](const Tensor& a) { pb::svd(a); });
  all.emplace_back("sort", []() -> Step {
    pb::Rng rng{1};
    return [x = pb::randn({1'000'000}, rng)] { pb::sort(x); };
  });
  return all;
}

}  // namespace cores
