// ResNet-18 (He and others, 2015), with the names that timm and torchvision give its weights.
#pragma once

#include <pullback/pullback.hpp>
#include <string>

namespace pb = pullback;
namespace nn = pb::nn;

/// Two convolutions, and a way around them.
class ResidualBlock : public nn::Layer {
 public:
  ResidualBlock(int inputs, int outputs, int stride, pb::Rng& rng)
      : conv1_(
            add_module("conv1", nn::Conv2d(inputs, outputs, 3, rng, {.stride = stride, .padding = 1, .bias = false}))),
        bn1_(add_module("bn1", nn::BatchNorm(outputs))),
        conv2_(add_module("conv2", nn::Conv2d(outputs, outputs, 3, rng, {.padding = 1, .bias = false}))),
        bn2_(add_module("bn2", nn::BatchNorm(outputs))),
        around_(add_module("downsample", projection(inputs, outputs, stride, rng))) {}

  pb::Tensor forward(const pb::Tensor& x) const override {
    const pb::Tensor shortcut = around_(x);
    return pb::relu(bn2_(conv2_(pb::relu(bn1_(conv1_(x))))) + shortcut);
  }

 private:
  /// The way around needs layers of its own only if the block makes the image smaller.
  static nn::Sequential projection(int inputs, int outputs, int stride, pb::Rng& rng) {
    if (stride == 1) return {};
    return nn::Sequential(nn::Conv2d(inputs, outputs, 1, rng, {.stride = stride, .bias = false}),
                          nn::BatchNorm(outputs));
  }

  nn::Conv2d conv1_;
  nn::BatchNorm bn1_;
  nn::Conv2d conv2_;
  nn::BatchNorm bn2_;
  nn::Sequential around_;
};

/// From images [batch, 3, height, width] to the scores of ImageNet's 1,000 classes.
class ResNet : public nn::Layer {
 public:
  explicit ResNet(pb::Rng& rng)
      : head(add_module("fc", nn::Linear(512, 1000, rng))),
        conv1_(add_module("conv1", nn::Conv2d(3, 64, 7, rng, {.stride = 2, .padding = 3, .bias = false}))),
        bn1_(add_module("bn1", nn::BatchNorm(64))) {
    for (int stage = 0; stage < 4; ++stage) {
      const int width = 64 << stage, stride = stage == 0 ? 1 : 2;
      stages_.push_back(add_module(
          "layer" + std::to_string(stage + 1),
          nn::Sequential(ResidualBlock(width / stride, width, stride, rng), ResidualBlock(width, width, 1, rng))));
    }
  }

  /// [batch, 512]
  pb::Tensor features(const pb::Tensor& images) const {
    pb::Tensor x = pb::max_pool2d(pb::relu(bn1_(conv1_(images))), 3, {.stride = 2, .padding = 1});
    for (const nn::Sequential& stage : stages_) x = stage(x);
    return nn::flatten(pb::adaptive_avg_pool2d(x, 1));
  }
  pb::Tensor forward(const pb::Tensor& images) const override { return head(features(images)); }

  nn::Linear head;

 private:
  nn::Conv2d conv1_;
  nn::BatchNorm bn1_;
  std::vector<nn::Sequential> stages_;
};
