// Layers, and the ops that they are made of.
#include "cases.hpp"

namespace survey {
namespace {

void add_convolution(Cases& cases, const char* name, int kernel, int stride, int dilation,
                     std::array<double, 2> channels, bool is_depthwise = false) {
  cases.push_back({"convolution", name, [=](Draw& d) {
                     const double dense_size = channels[1] < 8 ? 6e4 : 2e5;
                     const pb::Shape s = d.images(channels[0], channels[1], is_depthwise ? 6e5 : dense_size);
                     const std::int64_t filters = is_depthwise ? s[1] : d.size(16, 128);
                     const std::int64_t groups = is_depthwise ? s[1] : 1;
                     const std::int64_t padding = std::int64_t{dilation} * (kernel / 2);
                     return of_layer(
                         nn::Conv2d(s[1], filters, kernel, d.rng,
                                    {.stride = stride, .padding = padding, .dilation = dilation, .groups = groups}),
                         d.normal(s),
                         text("nn.Conv2d(", s[1], ", ", filters, ", ", kernel, ", ", stride, ", ", padding, ", ",
                              dilation, ", ", groups, ")"));
                   }});
}

void add_convolutions(Cases& cases) {
  add_convolution(cases, "conv_3x3", 3, 1, 1, {16, 200});
  add_convolution(cases, "conv_3x3_stride_2", 3, 2, 1, {16, 200});
  add_convolution(cases, "conv_1x1", 1, 1, 1, {16, 300});
  add_convolution(cases, "conv_5x5", 5, 1, 1, {8, 40});
  add_convolution(cases, "conv_dilated", 3, 1, 2, {16, 100});
  add_convolution(cases, "conv_first_7x7", 7, 2, 1, {1, 4});
  add_convolution(cases, "conv_first_3x3", 3, 1, 1, {1, 4});
  add_convolution(cases, "depthwise_3x3", 3, 1, 1, {16, 300}, true);
  add_convolution(cases, "depthwise_5x5_stride_2", 5, 2, 1, {16, 300}, true);
  cases.push_back({"convolution", "conv_grouped", [](Draw& d) {
                     const pb::Shape s = d.images(4, 32, 5e4);
                     return of_layer(nn::Conv2d(4 * s[1], 4 * s[1], 3, d.rng, {.padding = 1, .groups = 4}),
                                     d.normal({s[0], 4 * s[1], s[2], s[3]}),
                                     text("nn.Conv2d(", 4 * s[1], ", ", 4 * s[1], ", 3, padding=1, groups=4)"));
                   }});
  cases.push_back({"convolution", "conv_transpose2d", [](Draw& d) {
                     const pb::Shape s = d.images(16, 128, 1e5);
                     const std::int64_t filters = d.size(8, 64);
                     return of_layer(nn::ConvTranspose2d(s[1], filters, 4, d.rng, {.stride = 2, .padding = 1}),
                                     d.normal(s), text("nn.ConvTranspose2d(", s[1], ", ", filters, ", 4, 2, 1)"));
                   }});
  cases.push_back({"convolution", "conv1d", [](Draw& d) {
                     const std::int64_t channels = d.size(8, 100), filters = d.size(8, 100), kernel = d.size(2, 9);
                     return of_layer(nn::Conv1d(channels, filters, kernel, d.rng),
                                     d.normal({d.size(2, 8), channels, 8 + d.size(200, 3000)}),
                                     text("nn.Conv1d(", channels, ", ", filters, ", ", kernel, ")"));
                   }});
}

void add_poolings(Cases& cases) {
  const auto add = [&](const char* name, const char* torch, pb::Tensor (*function)(T)) {
    cases.push_back({"pooling", name, [=](Draw& d) {
                       return Work{{d.normal(d.images(4, 200))}, torch, [=](X x) { return function(x[0]); }};
                     }});
  };
  add("max_2x2", "F.max_pool2d(a, 2)", [](T x) { return pb::max_pool2d(x, 2); });
  add("max_3x3", "F.max_pool2d(a, 3, 2, 1)", [](T x) { return pb::max_pool2d(x, 3, {.stride = 2, .padding = 1}); });
  add("mean_2x2", "F.avg_pool2d(a, 2)", [](T x) { return pb::avg_pool2d(x, 2); });
  add("mean_5x5", "F.avg_pool2d(a, 5, 1, 2)", [](T x) { return pb::avg_pool2d(x, 5, {.stride = 1, .padding = 2}); });
  add("adaptive_mean", "F.adaptive_avg_pool2d(a, 5)", [](T x) { return pb::adaptive_avg_pool2d(x, 5); });
  add("adaptive_max", "F.adaptive_max_pool2d(a, 3)", [](T x) { return pb::adaptive_max_pool2d(x, 3); });
  add("max_1d", "F.max_pool1d(a.flatten(2), 4)", [](T x) {
    return pb::max_pool1d(pb::reshape(x, {x.shape()[0], x.shape()[1], -1}), 4);
  });
}

void add_normalisations(Cases& cases) {
  for (const bool affine : {true, false}) {
    const char* const suffix = affine ? "" : "_bare";
    cases.push_back({"normalisation", text("layer_norm", suffix), [=](Draw& d) {
                       const pb::Shape s = d.matrix();
                       return of_layer(nn::LayerNorm(s[1] + 2, {.affine = affine}), d.normal({s[0], s[1] + 2}),
                                       text("nn.LayerNorm(", s[1] + 2, ", elementwise_affine=", affine, ")"));
                     }});
    cases.push_back({"normalisation", text("rms_norm", suffix), [=](Draw& d) {
                       const pb::Shape s = d.matrix();
                       return of_layer(nn::RmsNorm(s[1], {.affine = affine}), d.normal(s),
                                       text("nn.RMSNorm(", s[1], ", elementwise_affine=", affine, ")"));
                     }});
  }
  for (const bool training : {true, false}) {
    const auto of_shape = [=](Draw& d, const pb::Shape& s) {
      const nn::BatchNorm layer(s[1]);
      layer.train(training);
      return of_layer(
          layer, d.normal(s),
          text(s.size() == 2 ? "nn.BatchNorm1d(" : "nn.BatchNorm2d(", s[1], ").train(bool(", training, "))"));
    };
    const char* const mode = training ? "training" : "eval";
    cases.push_back(
        {"normalisation", text("batch_norm_", mode), [=](Draw& d) { return of_shape(d, d.images(8, 300, 1e6)); }});
    cases.push_back({"normalisation", text("batch_norm_1d_", mode),
                     [=](Draw& d) {
                       const pb::Shape s = d.matrix();
                       return of_shape(d, {s[0] + 2, s[1]});
                     },
                     Sort::plain_layout});
  }
}

/// A small one is wide enough that its weights' gradients are joined.
template <class Layer>
void add_recurrent(Cases& cases, const char* name) {
  cases.push_back({"recurrent", name, [=](Draw& d) {
                     const std::int64_t inputs = d.size(30, 300), width = 100 + d.size(1, 300);
                     const auto layer = std::make_shared<const Layer>(inputs, width, d.rng);
                     return Work{{d.normal({1 + d.size(10, 50), 11 + d.size(1, 40), inputs})},
                                 "m(a)[0]",
                                 [=](X x) { return (*layer)(x[0]).output; },
                                 text("nn.", name, "(", inputs, ", ", width, ")"),
                                 layer};
                   }});
}

template <class Layer>
void add_cell(Cases& cases, const char* name) {
  cases.push_back({"recurrent", name, [=](Draw& d) {
                     constexpr bool is_lstm = std::is_same_v<Layer, nn::LstmCell>;
                     const std::int64_t batch = d.size(32, 256), inputs = d.size(100, 500), width = d.size(100, 500);
                     const auto layer = std::make_shared<const Layer>(inputs, width, d.rng);
                     Work work{{d.normal({batch, inputs}), d.normal({batch, width})},
                               is_lstm ? "m(a, (b, c))[0]" : "m(a, b)",
                               [=](X x) {
                                 if constexpr (is_lstm) {
                                   return (*layer)(x[0], {x[1], x[2]}).hidden;
                                 } else {
                                   return (*layer)(x[0], x[1]);
                                 }
                               },
                               text("nn.", name, "(", inputs, ", ", width, ")"),
                               layer};
                     if (is_lstm) work.inputs.push_back(d.normal({batch, width}));
                     return work;
                   }});
}

Work decoder_block(Draw& d) {
  const std::int64_t heads = d.size(2, 8), width = 8 * heads * d.size(2, 6), batch = d.size(2, 8);
  const auto block = std::make_shared<const nn::DecoderBlock>(
      width, heads, d.rng, nn::TransformerOptions{.feed_forward = 4 * width, .dropout = 0, .activation = pb::gelu});
  return {{d.normal({d.size(30, 120), batch, width}), d.normal({d.size(30, 120), batch, width})},
          "m(a, b)",
          [=](X x) { return (*block)(x[0], x[1]); },
          text("nn.TransformerDecoderLayer(", width, ", ", heads, ", ", 4 * width, ", 0, 'gelu')"),
          block};
}

}  // namespace

void add_layer_cases(Cases& cases) {
  cases.push_back({"normalisation", "group_norm", [](Draw& d) {
                     pb::Shape s = d.images(8, 64);
                     s.set(1, s[1] + s[1] % 2);
                     return of_layer(nn::GroupNorm(2, s[1]), d.normal(s), text("nn.GroupNorm(2, ", s[1], ")"));
                   }});
  cases.push_back({"layer", "prelu", [](Draw& d) {
                     const pb::Shape s = d.images(8, 64);
                     return of_layer(nn::PRelu(s[1]), d.normal(s), text("nn.PReLU(", s[1], ")"));
                   }});
  for (const bool is_linear : {false, true}) {
    const std::string mode = is_linear ? "bilinear" : "nearest";
    cases.push_back(
        {"layer", "interpolate_" + mode, [=](Draw& d) {
           return Work{
               {d.normal(d.images(8, 64, 2e5))}, "F.interpolate(a, scale_factor=2, mode='" + mode + "')", [=](X x) {
                 return pb::interpolate(
                     x[0], {.scale = 2, .mode = is_linear ? pb::Interpolation::linear : pb::Interpolation::nearest});
               }};
         }});
  }
  cases.push_back({"layer", "embedding_bag", [](Draw& d) {
                     const std::int64_t count = d.size(1000, 20'000), width = d.size(16, 128);
                     return of_layer(nn::EmbeddingBag(count, width, d.rng),
                                     d.below(count, {d.size(100, 500), d.size(5, 40)}),
                                     text("nn.EmbeddingBag(", count, ", ", width, ")"));
                   }});
  add_convolutions(cases);
  add_poolings(cases);
  add_normalisations(cases);
  add_recurrent<nn::Rnn>(cases, "RNN");
  add_recurrent<nn::Lstm>(cases, "LSTM");
  add_recurrent<nn::Gru>(cases, "GRU");
  add_cell<nn::LstmCell>(cases, "LSTMCell");
  add_cell<nn::GruCell>(cases, "GRUCell");
  cases.push_back({"layer", "decoder_block", decoder_block});
  cases.push_back({"layer", "linear", [](Draw& d) {
                     const std::int64_t inputs = d.size(100, 1000), outputs = d.size(100, 1000);
                     return of_layer(nn::Linear(inputs, outputs, d.rng),
                                     d.normal({d.size(2, 8), d.size(10, 100), inputs}),
                                     text("nn.Linear(", inputs, ", ", outputs, ")"));
                   }});
  cases.push_back({"layer", "embedding", [](Draw& d) {
                     const std::int64_t count = d.size(1000, 20'000), width = d.size(16, 200);
                     return of_layer(nn::Embedding(count, width, d.rng),
                                     d.below(count, {d.size(16, 64), d.size(64, 256)}),
                                     text("nn.Embedding(", count, ", ", width, ")"));
                   }});
  cases.push_back({"layer", "multihead_attention", [](Draw& d) {
                     const std::int64_t heads = d.size(2, 8), width = 8 * heads * d.size(2, 8);
                     Work work = of_layer(nn::MultiheadAttention(width, heads, d.rng),
                                          d.normal({d.size(30, 200), d.size(2, 8), width}),
                                          text("nn.MultiheadAttention(", width, ", ", heads, ")"));
                     work.torch = "m(a, a, a, need_weights=False)[0]";
                     return work;
                   }});
  cases.push_back({"layer", "rotary_embedding", [](Draw& d) {
                     return Work{{d.normal({d.size(4, 32), d.size(100, 1000), 16 * d.size(2, 8)})},
                                 "rotary(a)",
                                 [](X x) { return pb::rotary_embedding(x[0]); }};
                   }});
  cases.push_back({"distribution", "normal", [](Draw& d) {
                     const pb::Shape shape = d.matrix();
                     return Work{{d.normal(shape), d.normal(shape), d.positive(shape)},
                                 "torch.distributions.Normal(b, c).log_prob(a)",
                                 [](X x) { return pb::distributions::Normal(x[1], x[2]).log_prob(x[0]); }};
                   }});
  cases.push_back({"distribution", "bernoulli", [](Draw& d) {
                     const pb::Shape shape = d.matrix();
                     return Work{{d.normal(shape), d.below(2, shape)},
                                 "torch.distributions.Bernoulli(logits=a).log_prob(b.to(a.dtype))",
                                 [](X x) { return pb::distributions::Bernoulli::from_logits(x[0]).log_prob(x[1]); }};
                   }});
  cases.push_back({"distribution", "categorical", [](Draw& d) {
                     return Work{{d.normal(d.matrix())},
                                 "torch.distributions.Categorical(logits=a).entropy()",
                                 [](X x) { return pb::distributions::Categorical::from_logits(x[0]).entropy(); }};
                   }});
  cases.push_back({"layer", "transformer_block", [](Draw& d) {
                     const std::int64_t heads = d.size(2, 8), width = 8 * heads * d.size(2, 6);
                     return of_layer(
                         nn::TransformerBlock(width, heads, d.rng,
                                              {.feed_forward = 4 * width, .dropout = 0, .activation = pb::gelu}),
                         d.normal({d.size(30, 120), d.size(2, 8), width}),
                         text("nn.TransformerEncoderLayer(", width, ", ", heads, ", ", 4 * width, ", 0, 'gelu')"));
                   }});
}

}  // namespace survey
