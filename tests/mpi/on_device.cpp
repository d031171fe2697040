// Run under mpirun. It exits with 0 only if a team whose members each have a device trains as one process does alone.
#include <pullback/mpi.hpp>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

/// 29 rows in batches of 7: shares are uneven, and the last batch leaves all but rank 0 with nothing.
pb::Tensor train(pb::Team* team, const pb::Device& device) {
  const pb::DefaultDType wide(pb::f64);
  pb::Rng rng{1};
  const pb::Dataset data{pb::randn({29, 3}, rng), pb::randint(0, 2, {29}, rng)};
  const pb::nn::Mlp model(3, {5, 2}, rng, {.activation = pb::tanh});
  pb::optim::Adam adam(model.parameters(), {.lr = 0.01});
  const auto loss_of = [&](const pb::Tensor& x, const pb::Tensor& y) { return pb::cross_entropy(model(x), y); };
  const pb::FitOptions options{.batching = pb::Batching::mini_batch(7),
                               .epochs = 2,
                               .validation = data,
                               .progress = false,
                               .team = team,
                               .model = &model,
                               .device = device};
  const pb::Epoch last = pb::fit(loss_of, data, adam, options).epochs.back();
  std::vector parts{pb::tensor({last.loss, last.validation_loss.value()})};
  for (const pb::Parameter& parameter : model.parameters()) parts.push_back(pb::reshape(parameter, {-1}));
  return pb::concat(parts, 0);
}

}  // namespace

int main() {
  pb::mpi::World world;
  return pb::describe_difference(train(&world, pb::Device::find("cpu")), train(nullptr, {}), 1e-10) ? 1 : 0;
}
