// What the distributions share: the checking of parameters, their shapes, and their precision.
#pragma once

#include "core/op.hpp"
#include "pullback/pullback.hpp"

namespace pullback::distributions {

inline constexpr double log_root_of_two_pi = 0.9189385332046728;

enum class Range : std::uint64_t { any, positive, not_negative, probability };

/// Throws if an element is out of range: now, or whenever the program that is being traced runs.
void check_in(Range range, const Tensor& x, const char* caller, const char* name);

struct Given {
  const char* name;
  const Operand& value;
  Range range;
};

/// The parameters as floats of one dtype. Throws if their shapes do not broadcast, or one is out of range.
detail::Tensors checked_parameters(const char* caller, std::initializer_list<Given> given);

/// The shape that they broadcast to.
Shape joint_shape(std::initializer_list<Shape> shapes, const char* caller);

/// `first` and then `rest`.
Shape joined_shape(const Shape& first, const Shape& rest);

Shape without_last_axis(const Shape& shape);

/// Throws unless the two have a last axis of one length.
void check_same_event(const Tensor& a, const Tensor& b, const char* caller);

/// The dtype of a sample. Parameters that were all C++ numbers have none of their own.
DType sample_dtype(const Tensor& parameter);

/// Logarithms of gamma functions nearly cancel at large shapes, so formulas that have them are worked out in f64.
Tensor wide(const Operand& x);

/// `result` in the dtype that arithmetic on these would give.
Tensor narrowed(const Operand& result, std::initializer_list<Operand> operands);

/// A sample in `dtype`. One that would round to 0 becomes the least normal number, so that its `log_prob` is finite.
Tensor above_zero(const Tensor& sample, DType dtype);

/// weight · logarithm, which is 0 where a weight of 0 meets −∞.
Tensor weighted(const Tensor& weight, const Tensor& logarithm);

/// log(rateᵏ e^(−rate) / k!) for the count k, in f64. It keeps its digits where both are huge.
Tensor log_poisson_chance(const Tensor& count, const Tensor& rate);

/// A term p (log p − log q) of a divergence, which is 0 where p is and otherwise ∞ where q is 0.
Tensor divergence_term(const Tensor& p, const Tensor& log_p, const Tensor& log_q);

}  // namespace pullback::distributions
