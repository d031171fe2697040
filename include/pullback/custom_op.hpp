/// @file
/// @ingroup topic_checking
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
  /// The elements of one input, in row-major order. Throws `std::out_of_range` if there is no such input.
  std::span<const T> operator[](std::size_t input) const { return elements.at(input); }
  /// The number of inputs.
  std::size_t size() const { return elements.size(); }

  std::vector<std::span<const T>> elements;  ///< The elements of each input, in row-major order.
  std::vector<Shape> shapes;                 ///< The shape of each input.
};

/// Fills the result `y`, which starts as zeros: `[](auto y, const auto& x) { ... }`.
/// It is called with `std::span<T>` and `KernelInputs<T>`, for T float and double. One that takes only double serves
/// both.
struct Kernel {
  /// The form of a kernel for elements of type `T`. It is given the result to fill, and then the inputs.
  template <class T>
  using Function = std::function<void(std::span<T>, const KernelInputs<T>&)>;

  Kernel() = default;
  /// Wraps a lambda or other function. It serves f32 too if it can be called with `float`.
  template <std::convertible_to<Function<double>> Body>
  Kernel(Body body) : for_double(body) {
    if constexpr (std::convertible_to<Body, Function<float>>) for_float = body;
  }

  Function<float> for_float;    ///< Runs for f32 inputs. If it is empty, they are converted to f64 and back.
  Function<double> for_double;  ///< Runs for f64 inputs. Every kernel must have it.
};

/// The argument of `custom_op`.
struct OpDefinition {
  std::string name;  ///< What errors, equations and profiles call the op. It must not be empty.
  /// The result's shape from the inputs'. It may throw. By default they must be equal, and the result has theirs.
  std::function<Shape(const std::vector<Shape>& inputs)> shape{};
  Kernel kernel{};  ///< Computes the result's elements. It must be given.
  /// A gradient for each input `x[i]`, from the gradient `g` of the result `y`, written in ops.
  /// `Tensor()` stands for 0.
  std::function<std::vector<Tensor>(const Tensor& g, const std::vector<Tensor>& x, const Tensor& y)> derivative{};
};

/// An op that is called like a function. Its inputs are brought to one float dtype.
class CustomOp {
 public:
  /// Applies the op to a list of inputs. Throws if the definition's `shape` refuses them.
  Tensor operator()(const std::vector<Tensor>& inputs) const;

  /// Applies the op to inputs that are listed one by one, as in `op(a, b)`.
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
