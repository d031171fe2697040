// Learns the value of expressions such as max(3, min(7, 2)). Each has its own shape, so each builds its own graph.
#include <chrono>
#include <cstdio>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

struct Tree {
  int value = 0;
  bool is_max = false;
  std::vector<Tree> children{};
};

Tree random_tree(pb::Rng& rng, int depth) {
  if (depth == 0 || (depth < 4 && rng() % 4 == 0)) return {.value = static_cast<int>(rng() % 10)};
  Tree tree{.is_max = rng() % 2 == 0, .children = {random_tree(rng, depth - 1), random_tree(rng, depth - 1)}};
  const int left = tree.children[0].value, right = tree.children[1].value;
  tree.value = tree.is_max ? std::max(left, right) : std::min(left, right);
  return tree;
}

struct TreeNetwork : pb::nn::Module {
  explicit TreeNetwork(pb::Rng& rng)
      : digits(add_parameter("digits", pb::randn({10, 16}, rng))),
        for_min(add_module("min", pb::nn::Mlp(32, {48, 16}, rng, {.output_activation = pb::tanh}))),
        for_max(add_module("max", pb::nn::Mlp(32, {48, 16}, rng, {.output_activation = pb::tanh}))),
        head(add_module("head", pb::nn::Linear(16, 10, rng))) {}

  // Plain recursion: the graph takes the shape of the tree.
  pb::Tensor encode(const Tree& tree) const {
    if (tree.children.empty()) return pb::tanh(pb::slice(digits, 0, tree.value, tree.value + 1));
    return (tree.is_max ? for_max : for_min)(pb::concat({encode(tree.children[0]), encode(tree.children[1])}, 1));
  }

  pb::Tensor operator()(const Tree& tree) const { return head(encode(tree)); }

  pb::Parameter digits;
  pb::nn::Mlp for_min, for_max;
  pb::nn::Linear head;
};

}  // namespace

int main() {
  constexpr std::size_t batch = 64, training = 200 * batch, test = 1000;
  pb::Rng data{1};
  std::vector<Tree> trees(training + test);
  for (Tree& tree : trees) tree = random_tree(data, 4);

  for (const int threads : {1, 2}) {
    pb::set_threads(threads);
    pb::Rng rng{2};
    const TreeNetwork network(rng);
    pb::optim::Adam adam(network.parameters(), {.lr = 5e-3});
    const auto start = std::chrono::steady_clock::now();
    double loss = 0;
    for (std::size_t first = 0; first < 4 * training; first += batch) {
      const pb::Evaluation total = pb::sum_gradients(batch, [&](std::size_t i) {
        const Tree& tree = trees[(first + i) % training];
        return pb::cross_entropy(network(tree), pb::tensor({tree.value})) / batch;
      });
      adam.step(total);
      loss = total.loss.item();
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

    int right = 0;
    for (const Tree& tree : std::span(trees).last(test))
      right += pb::argmax(network(tree)).item() == tree.value ? 1 : 0;
    std::printf("threads %d  %.2f s  last loss %.9g  test accuracy %.1f%%\n", threads, seconds.count(), loss,
                100.0 * right / test);
  }
}
