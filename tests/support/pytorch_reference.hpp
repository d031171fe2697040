// What PyTorch gave, from tests/data/make_pytorch_json.py.
#pragma once

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/expectations.hpp"

namespace pullback::test {

inline const nlohmann::json& pytorch(std::string_view name) {
  static const nlohmann::json all =
      nlohmann::json::parse(std::ifstream(PULLBACK_SOURCE_DIR "/tests/data/pytorch.json"));
  return all.at(std::string(name));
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

/// Holds a value, a gradient and a second derivative to those of that name in tests/data/pytorch_ops.py.
inline void expect_op(const std::string& name, Tensor (*function)(const Tensor&)) {
  SCOPED_TRACE(name);
  using Extents = std::vector<std::int64_t>;
  const nlohmann::json& reference = pytorch("op " + name);
  const Tensor x = variable(filled(reference["input"].get<Extents>(), 6)), y = function(x);
  const Tensor gradient = grad(sum(y * filled(y.shape(), 1) + square(y) / 2) + sum(square(x)), x);
  EXPECT_TRUE(near(y, tensor(reference["output"].get<Values>(), reference["shape"].get<Extents>()), 1e-9));
  EXPECT_TRUE(near(gradient, reference["gradient"].get<Values>(), 1e-9));
  EXPECT_TRUE(near(grad(gradient, x, filled(x.shape(), 2)), reference["hvp"].get<Values>(), 1e-9));
}

}  // namespace pullback::test
