// Optimizers, random numbers and file readers.
#include <fstream>

#include "cases.hpp"

namespace survey {
namespace {

/// One step from given gradients. The input is the parameter's first value.
template <class Optimizer, class Options>
void add_optimizer(Cases& cases, const char* name, const char* torch, const Options& options) {
  cases.push_back({"optimizer", name,
                   [=](Draw& d) {
                     const pb::Shape shape = d.matrix();
                     const Tensors inputs{d.normal(shape), d.normal(shape)};
                     const pb::Parameter p = pb::parameter(inputs[0]);
                     const auto optimizer = std::make_shared<Optimizer>(pb::Parameters{p}, options);
                     pb::Gradients gradients;
                     gradients.set(p, inputs[1]);
                     const auto step = [=](X) {
                       optimizer->step(gradients);
                       return p.value();
                     };
                     return Work{inputs, "stepped(m)", step, text("torch.optim.", torch)};
                   },
                   Sort::effect});
}

void add_noisy_step(Cases& cases, const char* name, bool is_jitted) {
  const auto make = [=](Draw& d) {
    const pb::Tensor start = d.normal(d.matrix());
    const auto step = std::make_shared<NoisyStep>(start);
    const auto take = [](const pb::Parameter& table, pb::optim::Sgd& sgd, pb::Rng& rng, const pb::Tensor& rows) {
      return NoisyStep::take(table, sgd, rng, rows);
    };
    const auto jitted = std::make_shared<decltype(pb::jit(take))>(pb::jit(take));
    const auto apply = [=](X x) {
      if (is_jitted) return (*jitted)(step->table, step->sgd, step->rng, x[1]);
      return take(step->table, step->sgd, step->rng, x[1]);
    };
    return Work{.inputs = {start, d.below(start.shape()[0], {d.size(100, 400)})},
                .torch = "noisy_step(m, b)",
                .apply = apply,
                .torch_module = "torch.optim.SGD(with_gradient(a, None), 0.1, fused=True)",
                .jitted_step = is_jitted ? step : nullptr,
                .takes_gradient = true};
  };
  cases.push_back({"random", name, make, Sort::random});
}

void add_reader(Cases& cases, const char* name, const char* torch, double elements,
                void (*write)(const std::string&, const pb::Tensor&), pb::Tensor (*read)(const std::string&)) {
  cases.push_back({"file", name,
                   [=](Draw& d) {
                     const std::string path = d.folder + "/case." + name;
                     write(path, d.normal(d.matrix(elements)));
                     return Work{{}, torch, [=](X) { return read(path); }, "", nullptr, path};
                   },
                   Sort::effect});
}

void write_csv(const std::string& path, const pb::Tensor& values) {
  std::ofstream file(path);
  const std::int64_t columns = values.shape()[1];
  for (std::int64_t i = 0; i < columns; ++i) file << 'c' << i << (i + 1 == columns ? '\n' : ',');
  for (std::int64_t i = 0; const double value : values.to_vector<double>())
    file << value << (++i % columns == 0 ? '\n' : ',');
}

void write_idx(const std::string& path, const pb::Tensor& values) {
  std::ofstream file(path, std::ios::binary);
  file.write("\0\0\x08\x01", 4);
  for (const int shift : {24, 16, 8, 0}) file.put(static_cast<char>(values.size() >> shift));
  for (const int value : (20 * pb::abs(values)).to_vector<int>()) file.put(static_cast<char>(value));
}

}  // namespace

void add_effect_cases(Cases& cases) {
  using namespace pb::optim;
  add_optimizer<Sgd>(cases, "sgd", "SGD(with_gradient(a, b), 0.1, fused=True)", SgdOptions{.lr = 0.1});
  add_optimizer<Sgd>(cases, "momentum", "SGD(with_gradient(a, b), 0.1, 0.9, fused=True)",
                     SgdOptions{.lr = 0.1, .momentum = 0.9});
  add_optimizer<Adam>(cases, "adam", "Adam(with_gradient(a, b), 0.1, fused=True)", AdamOptions{.lr = 0.1});
  add_optimizer<AdamW>(cases, "adamw", "AdamW(with_gradient(a, b), 0.1, fused=True)", AdamWOptions{.lr = 0.1});
  add_optimizer<SparseAdam>(cases, "sparse_adam", "SparseAdam(with_gradient(a, b.to_sparse(1)), 0.1)",
                            SparseAdamOptions{.lr = 0.1});
  add_optimizer<RmsProp>(cases, "rmsprop", "RMSprop(with_gradient(a, b))", RmsPropOptions{});
  add_optimizer<Adagrad>(cases, "adagrad", "Adagrad(with_gradient(a, b), 0.1, fused=True)", AdagradOptions{.lr = 0.1});
  cases.push_back({"optimizer", "lbfgs",
                   [](Draw& d) {
                     const pb::Shape shape = d.matrix(1e5);
                     return Work{{d.normal(shape), d.positive(shape)}, "minimised(a, b)", [](X x) {
                                   const pb::Parameter p = pb::parameter(x[0]);
                                   Lbfgs({p}, {.max_iter = 8, .tolerance_grad = 0, .tolerance_change = 0}).step([&] {
                                     return pb::sum(x[1] * pb::square(p));
                                   });
                                   return p + 10;
                                 }};
                   },
                   Sort::effect});

  const auto add_random = [&](const char* name, const char* torch, pb::Tensor (*draw)(const pb::Tensor&, pb::Rng&)) {
    cases.push_back({"random", name,
                     [=](Draw& d) {
                       const auto rng = std::make_shared<pb::Rng>(d.rng.split(0));
                       return Work{{d.positive(d.matrix())}, torch, [=](X x) { return draw(x[0], *rng); }};
                     },
                     Sort::random});
  };
  add_random("rand", "torch.rand_like(a)", [](T x, pb::Rng& rng) { return pb::rand(x.shape(), rng, x.dtype()); });
  add_random("randn", "torch.randn_like(a)", [](T x, pb::Rng& rng) { return pb::randn(x.shape(), rng, x.dtype()); });
  add_random("randint", "torch.randint(1000, a.shape)",
             [](T x, pb::Rng& rng) { return pb::randint(0, 1000, x.shape(), rng); });
  add_random("randperm", "torch.randperm(a.numel())", [](T x, pb::Rng& rng) { return pb::randperm(x.size(), rng); });
  add_random("multinomial", "a.multinomial(1)", [](T x, pb::Rng& rng) { return pb::multinomial(x, 1, rng); });
  add_random("dropout", "F.dropout(a, 0.2)", [](T x, pb::Rng& rng) { return pb::dropout(x, 0.2, rng); });
  add_random("gamma", "torch.distributions.Gamma(a.detach(), 1).sample()",
             [](T x, pb::Rng& rng) { return pb::distributions::Gamma(x.detach(), 1).sample(rng); });
  add_random("poisson", "torch.distributions.Poisson(10 * a.detach()).sample()",
             [](T x, pb::Rng& rng) { return pb::distributions::Poisson(10 * x.detach()).sample(rng); });
  add_noisy_step(cases, "clipped_step", false);
  add_noisy_step(cases, "jitted_step", true);

  using Path = const std::string&;
  add_reader(cases, "npy", "torch.from_numpy(numpy.load(path))", 4e6, pb::io::write_npy,
             [](Path path) { return pb::io::read_npy(path); });
  add_reader(cases, "npz", "torch.from_numpy(numpy.load(path + '.npz')['arr_0'])", 4e6, pb::io::write_npy,
             [](Path path) { return pb::io::read_npz(path + ".npz").at("arr_0"); });
  add_reader(
      cases, "safetensors", "safetensors.torch.load_file(path)['x'].clone()", 4e6,
      [](Path path, T x) {
        pb::io::write_safetensors(path, {{"x", x}});
      },
      [](Path path) { return pb::io::read_safetensors(path).at("x"); });
  add_reader(cases, "csv", "torch.from_numpy(numpy.loadtxt(path, delimiter=',', skiprows=1))", 2e5, write_csv,
             [](Path path) { return pb::io::read_csv(path).values; });
  add_reader(cases, "idx", "torch.from_numpy(numpy.fromfile(path, 'u1', offset=8)).float()", 4e6, write_idx,
             [](Path path) { return pb::io::read_idx(path, pb::f32); });
}

}  // namespace survey
