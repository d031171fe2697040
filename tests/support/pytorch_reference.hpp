// What PyTorch gave, from tests/data/make_pytorch_json.py.
#pragma once

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/expectations.hpp"

namespace pullback::test {

inline const nlohmann::json& pytorch(const std::string& name) {
  static const nlohmann::json all =
      nlohmann::json::parse(std::ifstream(PULLBACK_SOURCE_DIR "/tests/data/pytorch.json"));
  return all.at(name);
}

/// The script's inputs and weights.
inline Tensor filled(const Shape& shape, int number) {
  const Tensor i = arange(zeros(shape).size(), f64);
  return reshape(sin(0.37 * i * i + 1.1 * i + number), shape);
}

inline Tensor flat_join(const Tensors& parts) {
  Tensors flat;
  for (const Tensor& part : parts) {
    if (part.defined()) flat.push_back(reshape(part, {-1}));
  }
  return concat(flat, 0);
}

}  // namespace pullback::test
