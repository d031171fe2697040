// What a language model keeps of the tokens so far, so that each new one costs little.
#pragma once

#include <pullback/pullback.hpp>

namespace pb = pullback;

/// The keys and values of one block.
class KeyValueCache {
 public:
  /// `capacity` is [1, heads, the most tokens, width].
  explicit KeyValueCache(const pb::Shape& capacity)
      : keys_(pb::zeros(capacity, pb::f32)), values_(pb::zeros(capacity, pb::f32)) {}

  /// Takes those of the tokens after the first `past`, and puts those of all tokens in their place.
  void extend(pb::Tensor& keys, pb::Tensor& values, std::int64_t past) {
    const std::int64_t count = past + keys.shape()[2];
    keys_ = pb::slice_scatter(std::move(keys_), keys, 2, past);
    values_ = pb::slice_scatter(std::move(values_), values, 2, past);
    keys = pb::slice(keys_, 2, 0, count);
    values = pb::slice(values_, 2, 0, count);
  }

 private:
  pb::Tensor keys_, values_;
};
