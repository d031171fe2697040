/// @file
/// @ingroup topic_checking
/// Checking gradients, and finding where a NaN came from.
#pragma once

#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "pullback/gradients.hpp"

namespace pullback {

/// How a gradient fared in a check, from best to worst.
enum class Verdict {
  pass,  ///< The two gradients agree within the tolerance.
  kink,  ///< The function has a corner or a jump here, so finite differences cannot judge. Not a failure.
  fail,  ///< The two gradients differ by more than the tolerance.
};

/// What a check found for each parameter.
struct GradientReport {
  /// The result for one parameter or variable.
  struct Entry {
    std::string name;                 ///< The name of the parameter or variable.
    Verdict verdict = Verdict::pass;  ///< Whether its gradient agrees with the reference.
    Shape worst{};                    ///< The index of the element that differs most.
    double engine = 0;                ///< The engine's gradient at the index `worst`.
    double reference = 0;             ///< Your gradient, or that of finite differences, at the index `worst`.
    std::string note{};               ///< The mistake, where it can be named.
  };

  std::vector<Entry> entries;  ///< One for each parameter or variable that was checked.
  std::string reference;       ///< What the engine's gradients were compared with.
  std::string warning{};       ///< Empty unless a comparison in scalar code found two values exactly equal.

  /// Whether no entry failed. A kink is not a failure.
  bool ok() const;
  /// A table with a line for each entry, followed by the warning if there is one.
  std::string text() const;
};

/// Prints the report, with a line for each parameter or variable.
std::ostream& operator<<(std::ostream& stream, const GradientReport& report);

/// Options of `check_gradients`.
struct CheckOptions {
  double tolerance = 1e-6;    ///< Relative to the largest element of each parameter's gradient.
  bool second_order = false;  ///< Also check the derivatives of the gradient.
  /// A larger parameter is checked along random directions, and any that fails is narrowed to one element.
  std::int64_t every_element_up_to = 32;
  std::uint64_t seed = 0;  ///< Fixes the random directions along which it checks.
};

/// Compares the gradients of `function` with finite differences in f64, whatever the parameters' dtype.
///
/// The result may have any shape. Frozen parameters are passed over, and all are left as they were. Throws if the
/// result is not finite, or differs between two calls.
GradientReport check_gradients(const std::function<Tensor()>& function, const Parameters& parameters,
                               const CheckOptions& options = {});

/// A gradient that you derived, and the parameter or inner tensor that it is for.
struct HandGradient {
  Tensor of;     ///< The parameter, or a tracked tensor on the way to the loss.
  Tensor value;  ///< Your gradient of the loss by `of`, with the shape of `of`.
};

/// Options of `compare_gradients`.
struct CompareOptions {
  std::optional<double> rate{};  ///< If given, your values are updates: −rate times the gradient.
  /// Relative to the largest element of each gradient. The default is 1e-9, or 1e-4 if anything is f32.
  std::optional<double> tolerance{};
};

/// Compares hand-derived gradients with the engine's. The graph is left as it was, so call this before `backward()`.
GradientReport compare_gradients(const Tensor& loss, const std::vector<HandGradient>& by_hand,
                                 const CompareOptions& options = {});

/// Where two tensors differ most, if that is by more than `tolerance` times the largest magnitude in `expected`.
std::optional<std::string> describe_difference(const Tensor& actual, const Tensor& expected, double tolerance);

/// The op that first made a NaN or an infinity.
struct NanOrigin {
  std::string op;         ///< The op's name. In the backward pass, it is the op whose rule was running.
  bool backward = false;  ///< Whether it happened in the backward pass.
  std::string text;       ///< A description, with names, shapes and the offending values.
};

/// Runs `function` and its backward pass. If the loss or a gradient is not finite, says where that began.
/// A NaN that reaches neither, as in the branch that `where` did not take, is not reported.
std::optional<NanOrigin> find_nan(const std::function<Evaluation()>& function);
/// Prints where the NaN or infinity began.
std::ostream& operator<<(std::ostream& stream, const NanOrigin& origin);

}  // namespace pullback
