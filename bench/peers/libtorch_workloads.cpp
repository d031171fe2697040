// The workloads in libtorch's C++ API.
#include <torch/torch.h>

#include "workload_files.hpp"

namespace {

using torch::Tensor;
using Results = std::vector<Tensor>;
using Step = std::function<Results()>;

torch::Dtype dtype_named(const std::string& name) {
  if (name == "f32") return torch::kFloat;
  return name == "f64" ? torch::kDouble : torch::kLong;
}

std::vector<Tensor> read_inputs(const std::string& prefix) {
  std::vector<Tensor> tensors;
  for (const bench::InputFile& file : bench::input_files(prefix)) {
    const Tensor& tensor = tensors.emplace_back(torch::empty(file.shape, dtype_named(file.dtype)));
    file.read_into(tensor.data_ptr(), tensor.nbytes());
  }
  return tensors;
}

template <class Optimizer, class Loss>
Step descend(const std::vector<Tensor>& parameters, double lr, Loss loss_of) {
  for (const Tensor& parameter : parameters) parameter.requires_grad_();
  return [optimizer = std::make_shared<Optimizer>(parameters, lr), loss_of] {
    optimizer->zero_grad();
    const Tensor loss = loss_of();
    loss.backward();
    optimizer->step();
    return Results{loss};
  };
}

template <class Function>
Step differentiate(const Tensor& a, const Tensor& b, Function function) {
  return [a = a.requires_grad_(), b = b.requires_grad_(), function] {
    const Tensor value = function(a, b);
    const std::vector<Tensor> gradients = torch::autograd::grad({value}, {a, b});
    return Results{value, gradients[0], gradients[1]};
  };
}

Tensor squared_loss(const Tensor& prediction, const Tensor& target) {
  return torch::mse_loss(prediction, target, at::Reduction::Sum) / (2 * target.size(0));
}

Step make_step(const std::string& workload, const std::vector<Tensor>& inputs) {
  const Tensor& x = inputs.at(0);
  const Tensor& y = inputs.at(1);
  const std::vector<Tensor> p(inputs.begin() + 2, inputs.end());
  if (workload == "scalar") {
    return differentiate(x, y, [](const Tensor& start, const Tensor& a) {
      Tensor value = start;
      for (int i = 0; i < 1000; ++i) value = torch::tanh(value * a + start);
      return value;
    });
  }
  if (workload == "pointwise") {
    return differentiate(
        x, y, [](const Tensor& a, const Tensor& b) { return (a.sigmoid() * b.tanh() + a * b).square().mean(); });
  }
  if (workload.starts_with("housing")) {
    return descend<torch::optim::SGD>(p, 0.05, [=] {
      Tensor output = x;
      for (std::size_t i = 0; i < p.size(); i += 2) output = torch::sigmoid(torch::mm(output, p[i]) - p[i + 1]);
      return squared_loss(output, y);
    });
  }
  if (workload == "rnn") {
    return descend<torch::optim::SGD>(p, 0.01, [=, sequence = x.unbind()] {
      Tensor h = torch::zeros({16, 64});
      for (const Tensor& x_t : sequence) h = torch::tanh(torch::addmm(torch::addmm(p[1], x_t, p[0]), h, p[2]));
      return squared_loss(torch::addmm(p[4], h, p[3]), y);
    });
  }
  if (workload == "conv") {
    return descend<torch::optim::Adam>(p, 1e-3, [=] {
      Tensor h = x;
      for (std::size_t i = 0; i < 4; i += 2) h = torch::max_pool2d(torch::conv2d(h, p[i], p[i + 1], 1, 1).relu(), 2);
      return torch::nn::functional::cross_entropy(torch::addmm(p[5], h.flatten(1), p[4]), y);
    });
  }
  return descend<torch::optim::Adam>(p, 1e-3, [=] {
    Tensor output = torch::addmm(p[1], x, p[0]);
    for (std::size_t i = 2; i < p.size(); i += 2) output = torch::addmm(p[i + 1], output.tanh(), p[i]);
    return torch::nn::functional::cross_entropy(output, y);
  });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 4) return 1;
  const std::string workload = argv[2];
  torch::set_num_threads(std::stoi(argv[3]));
  const bench::PeakGrowth growth;
  const Step step = make_step(workload, read_inputs(argv[1] + ('/' + workload)));

  bench::report(growth, step, [](const Tensor& result) { return result.abs().sum().item<double>(); });
}
