// Pullback's half of interop.py: interop FOLDER
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <pullback/onnx.hpp>
#include <pullback/pullback.hpp>

namespace pb = pullback;
namespace nn = pb::nn;

namespace {

using Tensors = std::vector<pb::Tensor>;

struct Tagger : nn::Layer {
  explicit Tagger(pb::Rng& rng)
      : lstm(add_module("lstm", nn::Lstm(5, 8, rng, {.layers = 2, .batch_first = true, .bidirectional = true}))),
        head(add_module("head", nn::Linear(16, 3, rng))) {}
  pb::Tensor forward(const pb::Tensor& x) const override { return head(lstm(x).output); }

  nn::Lstm lstm;
  nn::Linear head;
};

struct Transformer : nn::Layer {
  explicit Transformer(pb::Rng& rng)
      : tokens(add_module("tokens", nn::Embedding(256, 64, rng))),
        positions(add_parameter("positions", pb::zeros({64, 64}))) {
    const nn::TransformerOptions options{
        .feed_forward = 256, .activation = pb::gelu, .batch_first = true, .norm_first = true, .causal = true};
    layers = add_module(
        "layers", nn::Sequential{nn::TransformerBlock(64, 4, rng, options), nn::TransformerBlock(64, 4, rng, options),
                                 nn::LayerNorm(64), nn::Linear(64, 256, rng)});
  }
  pb::Tensor forward(const pb::Tensor& x) const override { return layers(tokens(x) + positions); }

  nn::Embedding tokens;
  pb::Parameter positions;
  nn::Sequential layers;
};

/// Takes PyTorch's weights, gives its outputs, trains a little, and hands the new weights back in both forms.
void exchange(const std::string& prefix, const nn::Layer& model) {
  model.load_state(pb::io::read_safetensors(prefix + ".safetensors"));
  const pb::Tensor x = pb::io::read_npy(prefix + ".input.npy");
  model.eval();
  pb::io::write_npy(prefix + ".before.npy", model(x));
  model.train();
  pb::optim::Adam(model.parameters(), {.lr = 0.01}).step(pb::mean(pb::square(model(x) - 1)).backward());
  model.eval();
  pb::io::write_npy(prefix + ".after.npy", model(x));
  pb::io::write_safetensors(prefix + ".trained.safetensors", model.state());
  pb::onnx::write(prefix + ".onnx", std::cref(model), x);
}

/// Derivatives by x [batch, 2, 4, 6], and the recurrent layers.
Tensors slopes_and_sequences(const nn::Gru& gated, const nn::Rnn& plain, const pb::Tensor& x) {
  const auto slope = [&](const nn::Activation& f) {
    return pb::grad([&](const pb::Tensor& at) { return pb::sum(pb::sin(f(at))); })(x);
  };
  const pb::Tensor sequence = pb::transpose(pb::sum(x, 1), 0, 1), lengths = pb::argmax(pb::select(sequence, 0, 0), 1);
  const nn::Unrolled gru =
      gated(sequence, pb::tanh(pb::slice(pb::slice(sequence, 0, 0, 2), 2, 0, 3)), {}, pb::minimum(lengths, 4));
  return {slope(nn::MaxPool2d(3, {.stride = 2, .padding = 1})),
          slope(nn::AvgPool2d(3, {.stride = 2, .padding = 1})),
          slope([](const pb::Tensor& at) { return pb::slice(at, 3, 1, 6, 2); }),
          slope([](const pb::Tensor& at) {
            return pb::take(at, pb::tensor({-1, 0, 3, 0}, {2, 2}), 2);
          }),
          slope([](const pb::Tensor& at) { return pb::sort(at, 2); }),
          gru.output,
          gru.hidden,
          plain(sequence).output};
}

/// Scan, Loop and If, alone, nested and differentiated, on x [batch, 2, 4, 6].
Tensors loops(const Tensors& inputs) {
  using Pair = std::pair<pb::Tensor, pb::Tensor>;
  const pb::Tensor& x = inputs[0];
  const pb::Tensor sequence = pb::transpose(pb::sum(x, 1), 0, 1);
  const auto scanned = [](const pb::Tensor& rows, bool reverse) {
    const auto step = [](const pb::Tensor& state, const pb::Tensor& row) {
      const pb::Tensor next = pb::tanh(state + row);
      return Pair(next, next * row);
    };
    return pb::scan(step, rows[0], rows, {.reverse = reverse}).second;
  };
  const auto halved_or_turned = [&](const pb::Tensor& state) {
    return pb::cond(
        pb::max(state) > 1, [&] { return state / 2; }, [&] { return pb::sin(state) + x / 4; });
  };
  const auto is_large = [](const pb::Tensor& state) { return pb::max(pb::abs(state)) > 0.1; };
  return {scanned(sequence, false), scanned(sequence, true),
          pb::grad([&](const pb::Tensor& at) { return pb::sum(scanned(at, false)); })(sequence),
          pb::iterate(5, halved_or_turned, x),
          pb::while_loop(
              is_large, [](const pb::Tensor& state) { return state * 0.7; }, x)};
}

/// The exports that the four models leave out, on x [batch, 2, 4, 6].
Tensors other_ops(const Tensors& inputs) {
  const pb::Tensor& x = inputs[0];
  const pb::Tensor y = pb::abs(x) + 0.5, rows = nn::flatten(x),
                   weight = pb::reshape(pb::linspace(-1, 1, 12), {2, 1, 2, 3});
  const pb::Tensor largest = pb::max(pb::where(x > 1, NAN, x), 3);
  return {pb::exp(x) - pb::log(y) * pb::sin(x) / pb::sqrt(y) + pb::cos(x) + pb::tan(x / 9) + pb::pow(y, x),
          pb::expm1(x) + pb::log1p(y) + pb::erf(x) + pb::softplus(x) + pb::step(x) + pb::sign(-x) + pb::square(x),
          pb::silu(x) + pb::leaky_relu(x, 0.2) + pb::elu(x, 0.5) + pb::clip(x, -0.5, 1) + pb::maximum(x, y - 1) +
              pb::minimum(x, 0),
          pb::where((((x > 0) & (x != 1)) | !(x >= -1)) | (x == y), x, (3 * x).to(pb::i64)),
          pb::mean(x),
          pb::var(x, 0),
          pb::std(x, {1, 3}, true),
          pb::max(x, 2),
          pb::min(x),
          pb::prod(x, -1),
          pb::logsumexp(x, {0, 1}),
          pb::argmax(x),
          pb::argmin(x, 1, true),
          pb::one_hot(pb::argmax(x, 3), 6),
          pb::cumsum(x, 2),
          pb::gather(x, 1, pb::argmin(x, 1, true)),
          pb::log_softmax(x, 1),
          pb::softmax(pb::where(x > 1, x, -HUGE_VAL), -1),
          pb::any(pb::isnan(pb::softmax(pb::where(x > 1, NAN, x - HUGE_VAL), -1)), -1),
          pb::argsort(pb::where(x > 1, NAN, pb::where(x < -1, HUGE_VAL, x)), -1),
          pb::rms_norm(x, {4, 6}),
          pb::slice(x, 0, -1, x.shape()[0]),
          pb::slice(x, 3, 1, 6, 2),
          pb::pad(x, {{0, 0}, {1, 0}, {0, 0}, {0, 2}}, 3),
          pb::einsum("bcij,bckj->bik", x, y),
          pb::take(x, pb::tensor({-1, 0}), 2),
          pb::cross_entropy(rows, pb::argmin(rows, 1)),
          pb::huber_loss(x, y),
          pb::conv2d(x, weight, {}, {.stride = {1, 2}, .padding = {2, 1}, .dilation = {2, 1}, .groups = 2}),
          pb::conv_transpose2d(x, weight, {}, {.stride = 2, .padding = 1, .output_padding = {0, 1}}),
          pb::avg_pool2d(x, 3, {.stride = 2, .padding = 1}),
          pb::max_pool1d(pb::sum(x, 1), 3, {.stride = 2, .padding = 1}),
          pb::expm1(x * 1e-4),
          pb::expm1(x * 1e-12),
          pb::log1p(x * 1e-4),
          pb::log1p(x * 1e-12),
          pb::norm(x * 1e25, 2),
          pb::norm(x * 1e-25, 2),
          largest == largest,
          pb::asin(x / 9) + pb::acos(x / 9) + pb::atan(x) + pb::sinh(x) + pb::cosh(x) + pb::asinh(x) +
              pb::acosh(y + 1) + pb::atanh(x / 9),
          pb::log2(y) + pb::log10(y) + pb::rsqrt(y) + pb::floor(x) + pb::ceil(x) + pb::round(x) + pb::hardswish(x) +
              pb::mish(x),
          pb::logaddexp(x, y) + pb::xlogy(x, y) + pb::logit(y / 9) + pb::log_sigmoid(x) + pb::remainder(x, -y) +
              pb::isfinite(x),
          pb::sort(x, 2, true) + pb::flip(x, 1) + pb::roll(x, 2, 3) + pb::tril(x) + pb::group_norm(x, 2),
          pb::scatter(x, 3, pb::argmax(x, 3, true), pb::sum(x, 3, true)),
          pb::det(pb::slice(x, 3, 0, 4)),
          pb::cdist(x, y),
          pb::interpolate(x, {.scale = 1.5, .mode = pb::Interpolation::linear}),
          pb::max_pool2d(x, 2, {.dilation = {1, 2}, .ceil_mode = true}),
          pb::avg_pool2d(x, 3, {.stride = 2, .ceil_mode = true})};
}

/// Exports that need more than the op's own node, on x [batch, 2, 4, 6].
Tensors corners(const Tensors& inputs) {
  const pb::Tensor& x = inputs[0];
  const auto slope = [&](const nn::Activation& f) {
    return pb::grad([&](const pb::Tensor& at) { return pb::sum(f(at)); })(x);
  };
  const nn::MaxPool2d sparse_pool(2, {.stride = 3, .ceil_mode = true});
  return {slope([](const pb::Tensor& at) { return pb::where(at > 0, pb::sqrt(at), 0); }),
          slope([](const pb::Tensor& at) { return pb::sqrt(pb::maximum(at, 0)); }),
          x * pb::cos(pb::arange(6) * 0.5),
          x * pb::cos(pb::argmax(x, 3, true) * 1000.5) * pb::erf(pb::argmin(x, 3, true) / 3),
          sparse_pool(x),
          slope(sparse_pool),
          pb::avg_pool2d(x, 2, {.stride = 3, .ceil_mode = true})};
}

/// Transforms, volumes and warps, on x [batch, 2, 4, 6].
Tensors signals_and_volumes(const Tensors& inputs) {
  const pb::Tensor& x = inputs[0];
  const pb::Tensor volumes = pb::unsqueeze(x, 1), weight = pb::reshape(pb::linspace(-1, 1, 16), {2, 1, 2, 2, 2});
  const pb::StftOptions framing{.hop = 2, .window = pb::hann_window(8)};
  const pb::Complex spectrum = pb::stft(nn::flatten(x), 8, framing), image = pb::fft2(x, pb::FftNorm::ortho);
  const auto loudness = [](const pb::Tensor& at) { return pb::sum(abs(pb::rfft(at, {.length = 8}))); };
  return {abs(spectrum),
          pb::istft(spectrum * 2, 8, framing),
          pb::ifft2(image * image).re,
          pb::grad(loudness)(x),
          pb::conv3d(volumes, weight, {}, {.padding = 1}),
          pb::conv_transpose3d(pb::conv3d(volumes, weight), weight, {}, {.stride = 2}),
          pb::max_pool3d(volumes, 2) + pb::avg_pool3d(volumes, 2),
          pb::grid_sample(x, pb::permute(x, {0, 2, 3, 1}))};
}

/// Exports a text model and a model of sounds with two free axes each, and writes their results at other sizes.
void export_with_free_axes(const std::string& folder, pb::Rng& rng) {
  const nn::Embedding tokens(50, 16, rng);
  const pb::Tensor positions = pb::randn({64, 16}, rng);
  const nn::TransformerBlock block(16, 2, rng, {.batch_first = true, .causal = true});
  block.eval();
  const nn::Conv1d strided(1, 3, 4, rng, {.stride = 3});
  const auto text = [&](const pb::Tensor& x) {
    return block(pb::rotary_embedding(tokens(x)) + pb::narrow(positions, 0, 0, x.shape()[1]));
  };
  const auto sound = [&](const pb::Tensor& x) { return nn::flatten(pb::max_pool1d(strided(pb::unsqueeze(x, 1)), 2)); };
  const auto write = [&](const std::string& prefix, const nn::Activation& model, const pb::Tensor& x) {
    pb::onnx::write(prefix + ".onnx", model, pb::zeros({1, 20}, x.dtype()), {.free_axes = {{"batch", "length"}}});
    pb::io::write_safetensors(prefix + ".safetensors", {{"input", x}, {"output", model(x)}});
  };
  write(folder + "/text", text, pb::randint(0, 50, {3, 27}, rng));
  write(folder + "/sound", sound, pb::randn({3, 77}, rng));
}

/// A run that is stopped within an epoch and goes on, with its history beside its events.
void train_with_events(const std::string& folder, pb::Rng& rng) {
  const nn::Linear model(3, 2, rng);
  const pb::Tensor rows = pb::randn({40, 3}, rng), labels = (pb::select(rows, 1, 0) > 0).to(pb::i64);
  pb::optim::Sgd sgd(model.parameters(), {.lr = 0.1});
  const auto loss = [&](const pb::Tensor& x, const pb::Tensor& y) { return pb::cross_entropy(model(x), y); };
  const auto accuracy = [&](const pb::Tensor& x, const pb::Tensor& y) { return pb::accuracy(model(x), y); };
  const pb::FitOptions options{.epochs = 4,
                               .validation = {-rows, 1 - labels},
                               .on_step = [](const pb::Step& step) { return step.number != 3; },
                               .progress = false,
                               .checkpoint = {folder + "/run.safetensors"},
                               .metrics = {{"accuracy", accuracy}},
                               .tensorboard = folder + "/events"};
  for (int part = 0; part < 2; ++part) pb::fit(loss, {rows, labels}, sgd, options).write_csv(folder + "/history.csv");
}

/// One SGD step on a model that PyTorch exported. Writes the new output and the new model, or else the error.
void fine_tune(const std::string& prefix) {
  const pb::onnx::Model model = pb::onnx::read(prefix + ".onnx");
  const auto example = pb::io::read_safetensors(prefix + ".safetensors");
  const pb::Tensor loss = pb::mse_loss(model(example.at("input")), example.at("target"));
  try {
    pb::optim::Sgd(model.parameters(), {.lr = 0.5}).step(loss.backward());
  } catch (const pb::Error& error) {
    std::ofstream(prefix + ".refusal") << error.what();
    return;
  }
  pb::io::write_npy(prefix + ".after.npy", model(example.at("input")));
  pb::onnx::write(prefix + ".tuned.onnx", model);
}

void export_ops(const std::string& prefix, const std::function<Tensors(const Tensors&)>& function,
                const pb::Tensor& x) {
  pb::onnx::write(prefix + ".onnx", function, {x});
  std::map<std::string, pb::Tensor> results;
  for (const int batch : {1, 5}) {
    int number = 0;
    for (const pb::Tensor& y : function({pb::slice(x, 0, 0, batch)}))
      results[std::to_string(batch) + '/' + std::to_string(number++)] = y;
  }
  pb::io::write_safetensors(prefix + ".safetensors", results);
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const std::string folder = argv[1];
  pb::Rng rng{1};
  exchange(folder + "/mlp", nn::Mlp(13, {32, 16, 2}, rng));
  exchange(folder + "/conv", nn::Sequential{nn::Conv2d(1, 16, 3, rng, {.padding = 1}), nn::BatchNorm(16), pb::relu,
                                            nn::MaxPool2d(2), nn::Conv2d(16, 32, 3, rng, {.padding = 1}), pb::relu,
                                            nn::MaxPool2d(2), nn::flatten, nn::Linear(32 * 7 * 7, 10, rng)});
  exchange(folder + "/lstm", Tagger(rng));
  exchange(folder + "/transformer", Transformer(rng));
  const pb::Tensor images = pb::io::read_npy(folder + "/ops.input.npy");
  export_ops(folder + "/ops", other_ops, images);
  const nn::Gru gated(6, 3, rng, {.bidirectional = true});
  const nn::Rnn plain(6, 3, rng, {.activation = pb::relu});
  const auto slopes = [&](const Tensors& x) { return slopes_and_sequences(gated, plain, x[0]); };
  export_ops(folder + "/slopes", slopes, images);
  export_ops(folder + "/loops", loops, images);
  export_ops(folder + "/corners", corners, images);
  export_ops(folder + "/signals", signals_and_volumes, images);
  export_with_free_axes(folder, rng);
  train_with_events(folder, rng);
  for (int i = 0; std::filesystem::exists(folder + "/tune" + std::to_string(i) + ".onnx"); ++i)
    fine_tune(folder + "/tune" + std::to_string(i));
  pb::io::write_safetensors(folder + "/types.read.safetensors",
                            pb::io::read_safetensors(folder + "/types.safetensors"));
} catch (const pb::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
