// Trains the classical [4, 8, 1] sigmoid network on a table, by stochastic, mini-batch and batch descent.
//
//   housing                       the bundled Boston housing data
//   housing TABLE.csv [TARGET]    your own table; the target is the last column unless you name one
#include <cmath>
#include <cstdio>
#include <pullback/pullback.hpp>

namespace pb = pullback;

// Built outside the source tree, the sample looks for its data under the current folder.
#ifndef PULLBACK_SOURCE_DIR
#define PULLBACK_SOURCE_DIR "."
#endif

namespace {

// A weight and a threshold for each layer.
pb::Parameters layers_of(std::int64_t inputs, const std::vector<std::int64_t>& widths, pb::Rng& rng) {
  pb::Parameters parameters;
  for (const std::int64_t width : widths) {
    const std::string layer = std::to_string(parameters.size() / 2 + 1);
    const double bound = std::sqrt(6.0 / static_cast<double>(inputs + width));
    parameters.push_back(pb::parameter((2 * pb::rand({inputs, width}, rng) - 1) * bound, "W" + layer));
    parameters.push_back(pb::parameter(pb::zeros({width}), "theta" + layer));
    inputs = width;
  }
  return parameters;
}

// Each layer is O ← σ(O W − θ). That is all the network has to say: the engine derives the backward pass.
pb::Tensor predict(const pb::Parameters& network, pb::Tensor output) {
  for (std::size_t i = 0; i < network.size(); i += 2)
    output = pb::sigmoid(pb::matmul(output, network[i]) - network[i + 1]);
  return output;
}

pb::Tensor loss_of(const pb::Parameters& network, const pb::Tensor& inputs, const pb::Tensor& targets) {
  return pb::squared_loss(predict(network, inputs), targets);
}

struct Descent {
  const char* name;
  pb::Batching batching;
  double rate;
  std::int64_t epochs;
};

void train(const pb::io::Table& table, const std::string& target) {
  const pb::Tensor features = table.without({target}).values;
  const pb::Tensor values = table.select({target}).values;
  const std::int64_t rows = features.shape()[0];
  if (rows < 10 || features.shape()[1] == 0)
    throw pb::Error("the table needs at least 10 rows, and a column besides the target");

  // Every fifth row is held out. The scalers see only the others.
  std::vector<std::int64_t> train_rows, test_rows;
  for (std::int64_t row = 0; row < rows; ++row) {
    std::vector<std::int64_t>& part = row % 5 == 4 ? test_rows : train_rows;
    part.push_back(row);
  }
  const auto pick = [](const pb::Tensor& all, const auto& some) { return pb::take(all, pb::tensor(some), 0); };
  const pb::Tensor x = pb::Scaler::standard(pick(features, train_rows)).apply(features).to(pb::f32);
  const pb::Tensor y = pb::Scaler::min_max(pick(values, train_rows)).apply(values).to(pb::f32);
  const pb::Dataset training{pick(x, train_rows), pick(y, train_rows)};
  const pb::Tensor x_test = pick(x, test_rows), y_test = pick(y, test_rows);
  if (pb::max(y_test).item() == pb::min(y_test).item())
    throw pb::Error("the target is the same in every test row, so R² has no meaning");
  std::printf("Predicting %s from %d features: %zu rows to train, %zu to test.\n", target.c_str(),
              static_cast<int>(x.shape()[1]), train_rows.size(), test_rows.size());

  for (const Descent& descent :
       {Descent{"stochastic", pb::Batching::stochastic(), 0.3, 150},
        Descent{"mini-batch", pb::Batching::mini_batch(32), 3, 600}, Descent{"batch", pb::Batching::full(), 5, 5000}}) {
    pb::Rng rng{1};
    const pb::Parameters network = layers_of(x.shape()[1], {4, 8, 1}, rng);
    pb::optim::Sgd sgd(network, {.lr = descent.rate});
    // jit traces the loss once. fit then replays each whole step, as machine code where the batch is small.
    const pb::History history = pb::fit(pb::jit(loss_of, network), training, sgd,
                                        {.batching = descent.batching, .epochs = descent.epochs, .progress = false});

    const double unexplained = pb::mse_loss(predict(network, x_test), y_test).item() / pb::var(y_test).item();
    std::printf("%-10s  %4zu epochs  %.3f s  test R² %.4f\n", descent.name, history.epochs.size(),
                history.epochs.back().seconds, 1 - unexplained);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 3) throw pb::Error("usage: housing [TABLE.csv [TARGET]]");
  const pb::io::Table table = pb::io::read_csv(argc > 1 ? argv[1] : PULLBACK_SOURCE_DIR "/samples/data/housing.csv");
  train(table, argc > 2 ? argv[2] : table.columns.back());
} catch (const pb::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
