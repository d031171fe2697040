/// @file
/// Ops of your own.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "pullback/tensor.hpp"

namespace pullback {

/// What a kernel reads. `x[i]` holds the elements of input i in row-major order.
template <class T>
struct KernelInputs {
  std::span<const T> operator[](std::size_t input) const { return elements.at(input); }
  std::size_t size() const { return elements.size(); }

  std::vector<std::span<const T>> elements;
  std::vector<Shape> shapes;
};

/// Fills the result `y`, which starts as zeros: `[](auto y, const auto& x) { ... }`.
/// It is called with `std::span<T>` and `KernelInputs<T>`, for T float and double. One that takes only double serves
/// both.
struct Kernel {
  template <class T>
  using Function = std::function<void(std::span<T>, const KernelInputs<T>&)>;

  Kernel() = default;
  template <std::convertible_to<Function<double>> Body>
  Kernel(Body body) : for_double(body) {
    if constexpr (std::convertible_to<Body, Function<float>>) for_float = body;
  }

  Function<float> for_float;
  Function<double> for_double;
};

/// The argument of `custom_op`.
struct OpDefinition {
  std::string name;
  /// The result's shape from the inputs'. It may throw. By default they must be equal, and the result has theirs.
  std::function<Shape(const std::vector<Shape>& inputs)> shape{};
  Kernel kernel{};
  /// A gradient for each input `x[i]`, from the gradient `g` of the result `y`, written in ops. `Tensor()` stands for
  /// 0.
  std::function<std::vector<Tensor>(const Tensor& g, const std::vector<Tensor>& x, const Tensor& y)> derivative{};
};

/// An op that is called like a function. Its inputs are brought to one float dtype.
class CustomOp {
 public:
  Tensor operator()(const std::vector<Tensor>& inputs) const;

  template <std::convertible_to<Tensor>... Rest>
  Tensor operator()(const Tensor& first, const Rest&... rest) const {
    return (*this)(std::vector<Tensor>{first, rest...});
  }

 private:
  friend CustomOp custom_op(OpDefinition definition);
  struct Parts;
  explicit CustomOp(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}
  std::shared_ptr<const Parts> parts_;
};

/// Defines an op that has derivatives of any order, equations and checks, as the library's own do.
CustomOp custom_op(OpDefinition definition);

}  // namespace pullback
