// Run under mpirun. With "agree", it exits with 0 only if a team trains as one process does.
#include <cstdio>
#include <filesystem>
#include <pullback/mpi.hpp>
#include <pullback/pullback.hpp>
#include <set>

#include "../train/split_cases.hpp"

namespace pb = pullback;

namespace {

pb::Tensor flat_state(const pb::nn::Module& model) {
  std::vector<pb::Tensor> parts;
  for (const auto& entry : model.state()) parts.push_back(pb::reshape(entry.second, {-1}).to(pb::f64));
  return pb::concat(parts, 0);
}

/// 29 rows in batches of 7: shares are uneven, and the last batch leaves all but rank 0 with nothing.
pb::Tensor train(const pb::FitOptions& given, bool is_random, bool throws = false) {
  pb::FitOptions options = given;
  pb::Rng source{1}, rng(options.team != nullptr ? static_cast<std::uint64_t>(options.team->rank()) : 0);
  const pb::Dataset data{pb::randn({29, 2, 3}, source, pb::f64), pb::randn({29, 1}, source, pb::f64)};
  const pb::DefaultDType wide(pb::f64);
  pb::nn::Sequential model(pb::nn::Linear(3, 3, rng), pb::tanh, pb::nn::BatchNorm(2),
                           pb::nn::Dropout(is_random ? 0.2 : 0, rng));
  model.append(
      pb::nn::Sequential(pb::nn::flatten, pb::nn::Mlp(6, {5, 1}, rng, {.activation = pb::tanh, .dtype = pb::f64})));
  pb::optim::Adam adam(model.parameters(), {.lr = 0.01});
  options.batching = pb::Batching::mini_batch(7);
  options.validation = data;
  options.clip_norm = 1;
  options.progress = false;
  options.model = &model;
  options.generators = {&rng};
  const auto loss_of = [&](const pb::Tensor& x, const pb::Tensor& y) {
    if (throws) throw pb::Error("a bad sample");
    return pb::mse_loss(model(is_random ? x + 0.1 * pb::randn(x.shape(), rng) : x), y);
  };
  const pb::Epoch last = pb::fit(loss_of, data, adam, options).epochs.back();
  return pb::concat({flat_state(model), pb::tensor({last.loss, last.validation_loss.value()})}, 0);
}

bool is_identical_on_all(pb::Team& team, const pb::Tensor& values) {
  const std::vector<double> own = values.to_vector<double>();
  const std::string bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(double));
  std::string first = bytes;
  team.broadcast(first);
  return first == bytes;
}

/// Whether two ranks drew the same number from a generator that all were given.
bool repeats_noise(pb::Team& team) {
  pb::Rng noise{1};
  const pb::Parameter p = pb::parameter(pb::zeros({1}));
  pb::optim::Sgd sgd({p});
  std::vector<double> drawn(2 * static_cast<std::size_t>(team.size()));
  std::size_t step = 0;
  const auto loss_of = [&](const pb::Tensor& x) {
    const double number = pb::rand({}, noise, pb::f64).item();
    double& first_of_step = drawn[2 * static_cast<std::size_t>(team.rank()) + step];
    if (first_of_step == 0) first_of_step = number;
    return pb::mean(x * p * number);
  };
  pb::FitOptions options{.epochs = 2, .on_step = [&](const pb::Step&) { ++step; }, .progress = false, .team = &team};
  options.generators = {&noise};
  pb::fit(loss_of, {pb::ones({8, 1})}, sgd, options);
  team.sum(drawn);
  return std::set(drawn.begin(), drawn.end()).size() < drawn.size();
}

/// The weight after a run on 29 rows that are made on demand, and then how many rows this process made.
std::pair<pb::Tensor, double> train_on_demand(pb::Team* team, std::int64_t batch, std::int64_t accumulate) {
  double made = 0;
  const auto data = pb::Dataset::on_demand(29, [&](std::span<const std::int64_t> samples) {
    made += static_cast<double>(samples.size());
    return std::vector{pb::sin(pb::tensor(samples).to(pb::f64))};
  });
  const pb::Parameter p = pb::parameter(pb::scalar(1));
  pb::optim::Sgd sgd({p}, {.lr = 0.1});
  pb::fit([&](const pb::Tensor& x) { return pb::mean(pb::square(p - x)); }, data, sgd,
          {.batching = pb::Batching::mini_batch(batch),
           .epochs = 1,
           .progress = false,
           .team = team,
           .accumulate = accumulate});
  return {p, made};
}

}  // namespace

int main(int /*argc*/, char** argv) {
  pb::mpi::World world;
  const std::string_view mode = argv[1];
  if (mode == "threads") return pb::threads() == 1 ? 0 : 1;
  if (mode == "leave" && world.rank() == 1) return 0;
  const pb::Tensor together = train({.team = &world}, false, mode == "throw" && world.rank() == 1);
  int faults = 0;
  const auto expect = [&](bool holds, const char* what) {
    if (!holds) std::printf("rank %d: failed: %s\n", world.rank(), what);
    faults += holds ? 0 : 1;
  };
  expect(!pb::describe_difference(together, train({}, false), 1e-10), "a team equals one process");
  expect(is_identical_on_all(world, together), "ranks are identical");

  expect(!repeats_noise(world), "each rank has its own noise");

  const auto [weight, made] = train_on_demand(&world, 5, 3);
  expect(!pb::describe_difference(weight, train_on_demand(nullptr, 15, 1).first, 1e-12),
         "accumulated shares are one batch");
  expect(made <= 2 * (15.0 / world.size() + 1) + 5, "a rank makes only its own rows, and five to try the loss");

  std::vector<pb::test::SplitCase> cases = pb::test::mixed_cases();
  std::ranges::copy(pb::test::whole_batch_cases(), std::back_inserter(cases));
  for (const pb::test::SplitCase& each : cases) {
    const pb::Tensor shared = pb::test::split_result(each, 1, 4, {.team = &world});
    expect(!pb::describe_difference(shared, pb::test::whole_batch_result(each, 1), 1e-10), each.name.c_str());
  }

  // Each rank names a file of its own, and only rank 0 asks to stop.
  const std::string path = "rank" + std::to_string(world.rank()) + ".safetensors";
  std::filesystem::remove(path);
  const auto stop = [&](const pb::Step& step) { return world.rank() != 0 || step.number < 13; };
  train({.on_step = stop, .checkpoint = {path}, .team = &world}, true);
  expect(std::filesystem::exists(path) == (world.rank() == 0), "only rank 0 saves");
  const pb::Tensor resumed = train({.checkpoint = {path}, .team = &world}, true);
  expect(is_identical_on_all(world, resumed), "buffers are identical");
  expect(!pb::describe_difference(resumed, train({.team = &world}, true), 0), "a resumed run equals a whole one");
  return faults;
}
