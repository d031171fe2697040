// Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), for the samples that classify it.
#pragma once

#include <cstdio>
#include <pullback/pullback.hpp>

namespace pb = pullback;

/// Where Debian's dataset-fashion-mnist puts the four IDX files.
inline constexpr const char* fashion_folder = "/usr/share/datasets/fashion-mnist";

/// Images [count, 1, 28, 28] with values in [0, 1], and their labels.
inline pb::Dataset read_fashion(const std::string& prefix) {
  const pb::Tensor pixels = pb::io::read_idx(prefix + "-images-idx3-ubyte.gz", pb::f32);
  return {pb::reshape(pixels, {-1, 1, 28, 28}) / 255, pb::io::read_idx(prefix + "-labels-idx1-ubyte.gz")};
}

inline void print_accuracy(const pb::nn::Layer& network, const pb::Dataset& test) {
  const pb::NoGrad guard;
  const pb::Tensor guesses = pb::argmax(network(test.tensors()[0]), 1);
  std::printf("test accuracy %.2f%%\n", 100 * pb::mean(guesses == test.tensors()[1]).item());
}
