/// @file
/// @ingroup topic_scalar_bridges
/// Scalar functions among tensors: as ops, in checks, and as equations.
#pragma once

#include <optional>
#include <pullback/check.hpp>
#include <pullback/custom_op.hpp>
#include <pullback/explain.hpp>
#include <pullback/real/derivatives.hpp>

namespace pullback::real {

/// A scalar function as one op of a tensor graph, with derivatives of any order.
class RowOp {
 public:
  /// Applies the function to each row of the inputs. Its `x` is one row of each input, end to end, where a row is the
  /// last axis. The other axes broadcast, and the result has them, with one more for the outputs of a function that has
  /// several. Rows run on threads.
  Tensor operator()(const std::vector<Tensor>& inputs) const;

  /// Applies the function to each row of inputs that are listed one by one, as in `op(a, b)`.
  template <std::convertible_to<Tensor>... Rest>
  Tensor operator()(const Tensor& first, const Rest&... rest) const {
    return (*this)(std::vector<Tensor>{first, rest...});
  }

  /// @cond
  RowOp(const std::string& name, const inner::VectorFunction<Real>& on_tape,
        const inner::VectorFunction<Traced>& traced, std::optional<std::int64_t> outputs);
  /// @endcond

 private:
  std::string name_;
  std::function<Tensor(const Tensor& rows)> apply_;
  bool has_output_axis_;
};

/// An op from a function that returns one scalar. It keeps a copy of `f`. The forward pass saves the slopes, so
/// `backward()` does not call `f`. Higher derivatives and forward mode do, and throw if its values or slopes have
/// changed.
template <class Function>
RowOp op(const std::string& name, const Function& f) {
  return {name, inner::on<Real>(f), inner::on<Traced>(f), std::nullopt};
}

/// An op from a function that returns `outputs` scalars. It keeps a copy of `g`. With more than 16 inputs and more than
/// 16 outputs, `backward()` calls `g` again, as higher derivatives always do. That throws if its values or slopes have
/// changed.
template <class Function>
RowOp op(const std::string& name, const Function& g, Index outputs) {
  return {name, inner::on<Real>(g), inner::on<Traced>(g), outputs};
}

namespace inner {

GradientReport check_gradients(const RowOp& op, const VectorFunction<Traced>& f, std::span<const double> x,
                               const CheckOptions& options);
GradientReport compare_gradients(const RowOp& op, std::span<const double> x, std::span<const double> by_hand,
                                 const CompareOptions& options);
Equations equations(const VectorFunction<Traced>& f, std::span<const double> x, const std::vector<std::string>& names,
                    const EquationOptions& options);

}  // namespace inner

/// Compares the derivatives of `g` at `x` with finite differences. `g` returns one scalar or a range. The report also
/// says if a comparison found two values exactly equal there, since a branch may then hide a slope.
template <class Function>
GradientReport check_gradients(const Function& g, std::span<const double> x, const CheckOptions& options = {}) {
  const std::vector<Real> constants(x.begin(), x.end());
  const RowOp rows = op("check_gradients", std::cref(g), inner::on<Real>(std::cref(g))(constants).size());
  return inner::check_gradients(rows, inner::on<Traced>(std::cref(g)), x, options);
}

/// Compares a gradient that you derived with that of `f` at `x`.
template <class Function>
GradientReport compare_gradients(const Function& f, std::span<const double> x, std::span<const double> by_hand,
                                 const CompareOptions& options = {}) {
  return inner::compare_gradients(op("compare_gradients", std::cref(f)), x, by_hand, options);
}

/// The ops that `f` does at `x`, a line each, and then the chain rule through them. `names` are those of the inputs,
/// which are otherwise x₀, x₁ and so on. Throws at a function of `<cmath>` that tensors lack.
template <class Function>
Equations equations(const Function& f, std::span<const double> x, const std::vector<std::string>& names = {},
                    const EquationOptions& options = {}) {
  return inner::equations(inner::on<Traced>(std::cref(f)), x, names, options);
}

}  // namespace pullback::real

namespace pullback {
using real::check_gradients, real::compare_gradients, real::equations;  // NOLINT(misc-unused-using-decls)
}
