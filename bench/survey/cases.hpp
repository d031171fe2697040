// The table of timing cases: each public op, layer, optimizer and file reader, with the same work in PyTorch.
#pragma once

#include <functional>
#include <memory>
#include <pullback/pullback.hpp>
#include <string>
#include <vector>

namespace survey {

namespace pb = pullback;
namespace nn = pb::nn;
using Tensors = std::vector<pb::Tensor>;
using T = const pb::Tensor&;
using X = const Tensors&;

/// Sizes and values, all from a seed.
class Draw {
 public:
  Draw(const pb::Rng& source, bool is_large, std::string scratch_folder)
      : rng(source), folder(std::move(scratch_folder)), is_large_(is_large) {}

  /// Evenly spread in its logarithm. A small case has a few elements along each axis instead.
  std::int64_t size(double least, double most);
  /// A large one has about `elements`, unless that is given.
  pb::Shape matrix(double elements = 1e6);
  pb::Shape cube(double elements = 1e6);
  /// [batch, channels, height, width], with at least 8 pixels each way.
  pb::Shape images(double least_channels, double most_channels, double elements = 6e5);

  pb::Tensor normal(const pb::Shape& shape) { return pb::randn(shape, rng); }
  pb::Tensor positive(const pb::Shape& shape) { return pb::rand(shape, rng) + 0.5; }
  pb::Tensor below(std::int64_t end, const pb::Shape& shape) { return pb::randint(0, end, shape, rng); }

  pb::Rng rng;
  std::string folder;
  double scale = 1;  ///< Of the numbers of elements that are asked for.

 private:
  bool is_large_;
};

/// A step with the ops that are no function of tensors. Eagerly it merges repeated rows of a gradient, and under `jit`
/// it has a generator's key, a check, a clipping factor and an update.
struct NoisyStep {
  explicit NoisyStep(const pb::Tensor& start) : table(pb::parameter(start)), sgd({table}, {.lr = 0.1}) {}

  /// Descends the sum of some rows of the table, with the gradient clipped to 1. Returns a uniform draw for each.
  static pb::Tensor take(const pb::Parameter& table, pb::optim::Sgd& sgd, pb::Rng& rng, const pb::Tensor& rows) {
    pb::Gradients gradients = pb::sum(pb::take(table, rows, 0)).backward();
    pb::optim::clip_grad_norm(gradients, 1);
    sgd.step(gradients);
    return pb::rand(rows.shape(), rng, table.value().dtype());
  }

  pb::Parameter table;
  pb::optim::Sgd sgd;
  pb::Rng rng{1};
};

/// In Python, the inputs are a, b, c and so on, `m` is the module, and `path` the file.
struct Work {
  Tensors inputs;
  std::string torch;  ///< An expression.
  std::function<pb::Tensor(X)> apply;
  std::string torch_module{};  ///< An expression for `m`, which is given the state of `module`.
  std::shared_ptr<const nn::Module> module{};
  std::string path{};
  std::shared_ptr<NoisyStep> jitted_step{};  ///< If that is what `apply` replays, on its last input.
  bool takes_gradient = false;               ///< Whether `apply` does so itself, and so cannot run under NoGrad.
};

/// How the two sides are compared, and what is timed.
enum class Sort {
  function,      ///< Forward and backward, with the first input in several layouts.
  plain_layout,  ///< The same, for an input that must stay as it is.
  random,        ///< Only its mean and spread can agree.
  effect,        ///< It has no backward pass.
};

struct Case {
  std::string family, name;
  std::function<Work(Draw&)> make;  ///< Under the default dtype that is wanted.
  Sort sort = Sort::function;
};

using Cases = std::vector<Case>;

void add_elementwise_cases(Cases& cases);
void add_axis_cases(Cases& cases);
void add_product_cases(Cases& cases);
void add_layer_cases(Cases& cases);
void add_signal_cases(Cases& cases);
void add_control_cases(Cases& cases);
void add_effect_cases(Cases& cases);
Cases all_cases();

template <class Layer>
Work of_layer(Layer layer, const pb::Tensor& x, std::string torch_module) {
  const auto held = std::make_shared<const Layer>(std::move(layer));
  return {{x}, "m(a)", [held](X given) { return (*held)(given[0]); }, std::move(torch_module), held};
}

/// Joins words and numbers.
template <class... Parts>
std::string text(const Parts&... parts) {
  const auto one = []<class Part>(const Part& part) {
    if constexpr (std::is_arithmetic_v<Part>) {
      return std::to_string(part);
    } else {
      return std::string(part);
    }
  };
  return (one(parts) + ...);
}

}  // namespace survey
