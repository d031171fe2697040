/// @file
/// @ingroup topic_gradients
/// The result of a backward pass.
#pragma once

#include <cstdint>
#include <pullback/detail/pool_allocator.hpp>
#include <pullback/parameter.hpp>
#include <pullback/tensor.hpp>

namespace pullback {

/// A gradient for each of some parameters and variables. Each has the shape and dtype of its parameter.
///
/// A gradient that came only through `embedding`, or `take` or a few slices along the first axis, is held as those
/// rows.
class Gradients {
 public:
  /// The gradient of a parameter or variable. Throws if there is none.
  Tensor operator[](const Tensor& parameter) const;
  /// Whether it holds a gradient for this parameter or variable.
  bool contains(const Tensor& parameter) const;
  /// Adds or replaces a gradient, which must have the parameter's shape. It is converted to the parameter's dtype.
  void set(const Tensor& parameter, const Tensor& gradient);

  /// The number of parameters and variables that have a gradient.
  std::size_t size() const { return entries_.size(); }
  /// Whether it holds no gradient.
  bool empty() const { return entries_.empty(); }

  /// Adds the gradients of `other`, parameter by parameter. A gradient that one side lacks counts as 0.
  Gradients& operator+=(const Gradients& other);
  /// Subtracts the gradients of `other`, parameter by parameter. A gradient that one side lacks counts as 0.
  Gradients& operator-=(const Gradients& other) { return *this += other * -1.0; }
  /// Multiplies every gradient by `factor`.
  Gradients& operator*=(double factor);
  /// Divides every gradient by `divisor`.
  Gradients& operator/=(double divisor);
  /// The sum, parameter by parameter. A gradient that one side lacks counts as 0.
  friend Gradients operator+(Gradients a, const Gradients& b) { return std::move(a += b); }
  /// The difference, parameter by parameter. A gradient that one side lacks counts as 0.
  friend Gradients operator-(Gradients a, const Gradients& b) { return std::move(a -= b); }
  /// Every gradient of `a` times `factor`.
  friend Gradients operator*(Gradients a, double factor) { return std::move(a *= factor); }
  /// `factor` times every gradient of `a`.
  friend Gradients operator*(double factor, Gradients a) { return std::move(a *= factor); }
  /// Every gradient of `a` divided by `divisor`.
  friend Gradients operator/(Gradients a, double divisor) { return std::move(a /= divisor); }

 private:
  friend struct GradientTable;
  struct Entry {
    std::uint64_t identity;
    Tensor gradient;
    bool is_outdated = false;  // It came through a snapshot that its parameter had left behind.
    Tensor rows{};             // If defined, the gradient is these rows of an array of `extent` rows, and 0 elsewhere.
    std::int64_t extent = 0;
    bool has_distinct_rows = false;
  };
  detail::PoolVector<Entry> entries_;  // In order of identity.
};

/// A loss together with its gradients.
struct Evaluation : Gradients {
  Evaluation() = default;
  /// Runs `backward()`, so a function that returns a loss can stand where one that returns an evaluation is wanted.
  Evaluation(const Tensor& value) : Gradients(value.backward()), loss(value) {}
  /// Pairs a loss with gradients that were already computed.
  Evaluation(Tensor value, Gradients gradients) : Gradients(std::move(gradients)), loss(std::move(value)) {}

  Tensor loss;  ///< The one-element tensor whose gradients these are.
};

/// Options of `Tensor::backward`.
struct BackwardOptions {
  Parameters wrt{};         ///< If not empty, only these get gradients, and work for the others is skipped.
  bool keep_graph = false;  ///< Keep the saved values, so that the graph can be differentiated again.
};

}  // namespace pullback
