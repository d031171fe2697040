#include "support/jit_fallbacks.hpp"

namespace pullback::test {
namespace {

using FallbackReport = std::function<std::string(const JitOptions&)>;

template <class Function, class... Arguments>
std::string report_after_calls(const JitOptions& options, Function function, Arguments&&... arguments) {
  const auto jitted = jit(function, options);
  for (int call = 0; call < 4; ++call) jitted(arguments...);
  return jitted.text();
}

// Most cases share one of the next four signatures, since each new one takes long to compile.

FallbackReport given_parameter(Tensors (*function)(const Parameter& w)) {
  return [=](const JitOptions& options) { return report_after_calls(options, function, parameter(ones({2}))); };
}

FallbackReport given_rng(void (*function)(Rng& rng)) {
  return [=](const JitOptions& options) { return report_after_calls(options, function, Rng{1}); };
}

FallbackReport given_layer(void (*function)(const nn::Linear& layer)) {
  return [=](const JitOptions& options) {
    Rng rng{1};
    return report_after_calls(options, function, nn::Linear(2, 2, rng));
  };
}

template <class Kind>
FallbackReport given_optimizer(Tensor (*function)(optim::Optimizer& optimizer, const Parameter& w)) {
  return [=](const JitOptions& options) {
    const Parameter w = parameter(ones({4, 2}));
    Kind optimizer({w});
    return report_after_calls(options, function, static_cast<optim::Optimizer&>(optimizer), w);
  };
}

Tensor read_after_step(optim::Optimizer& optimizer, const Parameter& w) {
  optimizer.step(sum(embedding(tensor({1}), w)).backward());
  return sum(w).detach();
}

struct CountingLayer : nn::Layer {
  Tensor forward(const Tensor& x) const override {
    ++calls;
    return -x;
  }
  mutable std::int64_t calls = 0;
};

/// Its member stays in the direct call that comes before a trace. It then alternates, so the trace's signature returns.
struct AlternatingLayer : nn::Layer {
  Tensor forward(const Tensor& x) const override {
    if (++*calls > 1) phase = 1 - phase;
    return -x;
  }
  std::shared_ptr<int> calls = std::make_shared<int>(0);
  mutable std::int64_t phase = 0;
};

template <class Kind>
std::string applying(const JitOptions& options, const Kind& layer) {
  const auto apply = [](const Kind& given, const Tensor& x) { return given(x); };
  return report_after_calls(options, apply, layer, ones({2}));
}

std::vector<JitFallback> fallbacks_for_arguments() {
  struct Batch : Tensors {
    explicit Batch(double factor) : scale(factor) {}
    double scale;
  };
  return {
      {"captures something",
       [](const JitOptions& options) {
         const Tensor scale = ones({2});
         return applying(options, nn::Sequential([scale](const Tensor& x) { return scale * x; }));
       }},
      {"as one of its base classes",
       [](const JitOptions& options) { return applying<nn::Layer>(options, CountingLayer()); }},
      {"members which a replay could not see",
       [](const JitOptions& options) {
         const auto scale_of = [](const Batch& batch) { return scalar(batch.scale); };
         return report_after_calls(options, scale_of, Batch(2));
       }},
      {"the Gradients of a variable",
       [](const JitOptions& options) {
         const auto gradients_of = [](const Tensor& x) { return sum(x).backward(); };
         return report_after_calls(options, gradients_of, variable(ones({2})));
       }},
      {"a module's generator as an argument too",
       [](const JitOptions& options) {
         const nn::Generator generator;
         const auto draw_from_both = [](const nn::Generator& own, Rng& rng) {
           return rand({2}, own.source()) + rand({2}, rng);
         };
         return report_after_calls(options, draw_from_both, generator, generator.source());
       }},
      {"differentiates through an argument",
       [](const JitOptions& options) {
         const Parameter w = parameter(ones({}));
         const auto slope = [](const Parameter& p, const Tensor& made_from_p) { return grad(p * made_from_p, p); };
         return report_after_calls(options, slope, w, square(w));
       }},
  };
}

std::vector<JitFallback> fallbacks_for_modules() {
  return {
      {"changes a member of a module", [](const JitOptions& options) { return applying(options, AlternatingLayer()); }},
      {"members were new, or had changed",
       [](const JitOptions& options) { return applying(options, CountingLayer()); }},
      {"a module's mode", given_layer([](const nn::Linear& layer) { layer.eval(); })},
      {"clones a module", given_layer([](const nn::Linear& layer) { static_cast<void>(layer.clone()); })},
      {"freezes, unfreezes or converts a parameter", given_parameter([](const Parameter& w) {
         w.unfreeze();
         w.freeze();
         return Tensors();
       })},
      {"makes a parameter or buffer of its own",
       given_parameter([](const Parameter& w) { return Tensors{2 * nn::Buffer(2 * w).value()}; })},
      {"makes a module that draws random numbers", given_layer([](const nn::Linear&) {
         Rng seed{1};
         const nn::Dropout dropout(0.5, seed);
       })},
  };
}

std::vector<JitFallback> fallbacks_for_other_state() {
  return {
      {"an optimizer's rate", given_optimizer<optim::Sgd>([](optim::Optimizer& optimizer, const Parameter&) {
         return scalar(optimizer.lr());
       })},
      {"an optimizer's state", given_optimizer<optim::Adam>([](optim::Optimizer& optimizer, const Parameter&) {
         return optimizer.state().begin()->second;
       })},
      {"gives a closure to an optimizer",
       given_optimizer<optim::Lbfgs>(
           [](optim::Optimizer& optimizer, const Parameter& w) { return optimizer.step([&] { return sum(w * w); }); })},
      {"after a sparse step", given_optimizer<optim::SparseAdam>(read_after_step)},
      {"after the step of a custom optimizer", given_optimizer<PlainDescent>(read_after_step)},
      {"reads a generator's state", given_rng([](Rng& rng) { static_cast<void>(rng.state()); })},
      {"assigns to a generator", given_rng([](Rng& rng) { rng = Rng{2}; })},
      {"defines a custom op", given_parameter([](const Parameter&) {
         static_cast<void>(custom_op({.name = "first", .kernel = [](auto y, const auto& x) { y[0] = x[0][0]; }}));
         return Tensors();
       })},
      {"stores a tensor outside itself", given_parameter([](const Parameter& w) {
         static Tensor stored;
         stored = (2 * w).detach();
         return Tensors{stored};
       })},
  };
}

std::vector<JitFallback> fallbacks_for_results() {
  return {
      {"returns a large graph, or several", given_parameter([](const Parameter& w) {
         return Tensors{w + 1, w + 2, w + 3, w + 4, w + 5};
       })},
      {"a tracked result that another one is made from", given_parameter([](const Parameter& w) {
         const Tensor inner = 2 * w;
         return Tensors{inner, square(inner)};
       })},
      {"returns a variable that it made", given_parameter([](const Parameter& w) { return Tensors{variable(2 * w)}; })},
      {"a graph on parameters that it changed", given_parameter([](const Parameter& w) {
         w.assign(w + 1);
         return Tensors{2 * w};
       })},
      {"a value that a parameter had only for a while", given_parameter([](const Parameter& w) {
         w.assign(w + 1);
         const Tensor between = w.value();
         w.assign(w + 1);
         return Tensors{between};
       })},
  };
}

std::vector<JitFallback> fallbacks_for_calls() {
  return {
      {"depends on something that is not an argument", given_parameter([](const Parameter& w) {
         static int calls = 0;
         return Tensors{(++calls * w).detach()};
       })},
      {"too many signatures were new",
       [](const JitOptions& options) {
         const auto scaled = jit([](const Tensor& x, double factor) { return factor * x; }, options);
         for (int call = 0; call < 20; ++call) scaled(ones({2}), call + 2.5);
         return scaled.text();
       }},
      {"changed by a callback of fit",
       [](const JitOptions& options) {
         const Parameter w = parameter(ones({}));
         optim::Sgd sgd({w});
         const auto negated = jit([](const Tensor& x) { return -x; }, options);
         const auto loss_of = [&](const Tensor& x) { return mean(w * x); };
         const auto on_step = [&](const Step&) { negated(ones({2})); };
         fit(loss_of, {ones({2})}, sgd, {.epochs = 4, .on_step = on_step, .progress = false});
         return negated.text();
       }},
  };
}

}  // namespace

std::vector<JitFallback> jit_fallbacks() {
  std::vector<JitFallback> all;
  for (const auto family : {fallbacks_for_arguments, fallbacks_for_modules, fallbacks_for_other_state,
                            fallbacks_for_results, fallbacks_for_calls}) {
    const std::vector<JitFallback> cases = family();
    all.insert(all.end(), cases.begin(), cases.end());
  }
  return all;
}

}  // namespace pullback::test
