// Prints the backprop equations of a three-layer network, and of a smaller one in index form. Then it holds hand
// derivations against the engine.
//
//   derive [FOLDER]    also writes network.tex and network.dot there
#include <fstream>
#include <iostream>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

// No backward pass is written here. The equations are read off what the derivative rules build.
void print_equations(pb::Rng& rng, const char* folder) {
  pb::Tensor output = pb::randn({32, 13}, rng);
  int layer = 0;
  for (const int width : {4, 8, 1}) {
    const std::string n = std::to_string(++layer);
    const pb::Parameter weights = pb::parameter(pb::randn({output.shape()[1], width}, rng), "W" + n);
    const pb::Parameter thresholds = pb::parameter(pb::zeros({width}), "theta" + n);
    output = pb::sigmoid(pb::matmul(output, weights) - thresholds);
  }
  const pb::Tensor loss = pb::squared_loss(output, pb::rand({32, 1}, rng));
  std::cout << pb::equations(loss);
  if (folder == nullptr) return;
  std::ofstream tex(folder + std::string("/network.tex")), dot(folder + std::string("/network.dot"));
  tex << "\\documentclass{article}\n\\usepackage{amsmath}\n\\begin{document}\n"
      << pb::equations(loss).latex() << "\\end{document}\n";
  dot << pb::to_dot(loss);
  if (!tex.flush() || !dot.flush()) throw pb::Error(std::string("cannot write in ") + folder);
}

// One sample and one hidden layer, in the letters of the textbooks: inputs x, hidden outputs b, and rate η.
bool compare_derivations(pb::Rng& rng) {
  const auto random = [&](const pb::Shape& shape) { return pb::randn(shape, rng, pb::f64); };
  const pb::Parameter v = pb::parameter(random({3, 4}), "v"), gamma = pb::parameter(random({4}), "gamma");
  const pb::Parameter w = pb::parameter(random({4, 2}), "w"), theta = pb::parameter(random({2}), "theta");
  const pb::Tensor x = random({1, 3}).named("x"), y = pb::rand({1, 2}, rng, pb::f64).named("y");
  const pb::Tensor b = pb::sigmoid(pb::matmul(x, v) - gamma).named("b");
  const pb::Tensor beta = pb::matmul(b, w).named("beta");
  const pb::Tensor y_hat = pb::sigmoid(beta - theta).named("y_hat");
  const pb::Tensor loss = pb::squared_loss(y_hat, y);
  std::cout << "\nOne sample through one hidden layer, in index form\n" << pb::equations(loss).indexed();

  const double eta = 0.1;
  const pb::Tensor g = (y_hat - y) * y_hat * (1 - y_hat);
  const pb::Tensor e = b * (1 - b) * pb::matmul(g, pb::transpose(w));
  const auto compare = [&](const char* title, const pb::Tensor& g_for_theta, const pb::Tensor& e_used) {
    const pb::GradientReport report = pb::compare_gradients(loss,
                                                            {{w, -eta * pb::matmul(pb::transpose(b), g)},
                                                             {theta, eta * pb::sum(g_for_theta, 0)},
                                                             {v, -eta * pb::matmul(pb::transpose(x), e_used)},
                                                             {gamma, eta * pb::sum(e_used, 0)}},
                                                            {.rate = eta});
    std::cout << '\n' << title << '\n' << report;
    return report.ok();
  };
  const bool right = compare("The right updates", g, e);
  const bool signs = compare("A published listing, with three signs wrong", -g, -e);
  const pb::Tensor first_output_only = b * (1 - b) * pb::slice(g, 1, 0, 1) * pb::slice(pb::transpose(w), 0, 0, 1);
  const bool unsummed = compare("With the sum over the outputs left out of e", g, first_output_only);

  const pb::GradientReport inner = pb::compare_gradients(loss, {{beta, g}});
  std::cout << "\nAn inner value: g is the gradient of beta\n" << inner;
  return right && inner.ok() && !signs && !unsummed;
}

}  // namespace

int main(int argc, char** argv) try {
  pb::Rng rng{1};
  print_equations(rng, argc > 1 ? argv[1] : nullptr);
  return compare_derivations(rng) ? 0 : 1;
} catch (const pb::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
