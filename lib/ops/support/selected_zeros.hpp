// Tells the zeros of a gradient apart.
//
// A zero that comes from selection stops any slope: nothing depends on that element. A zero that was computed does not:
// against an infinite slope the true product is unknown, so it must be NaN. While a gradient is on its way, a selected
// zero is −0 and a computed one is +0. Sums and views then do the right thing by themselves, since −0 is the only
// number that addition leaves alone. Every product in a rule is one of the `chain` functions of
// pullback/detail/slopes.hpp, which keep −0 and make none.
//
// `trait::selective` is set on a gradient that may hold −0. Without it, a matrix product need not look for any. With
// it, the plain operators turn into these functions, so that users' rules keep selection too.
#pragma once

#include <cmath>
#include <pullback/detail/slopes.hpp>

#include "core/op.hpp"

namespace pullback::detail {

template <class T>
bool is_selected_zero(T value) {
  return value == 0 && std::signbit(value);
}

inline bool is_selective(const Operand& x) {
  return x.tensor() != nullptr && x.tensor()->defined() && Access::node(*x.tensor())->has(trait::selective);
}

/// Which zeros of a product's operand stop their terms: its selected ones, if it may hold any.
inline Zeros stopping_zeros_of(const Operand& x) { return is_selective(x) ? Zeros::selected : Zeros::none; }

/// Sets or clears the trait of an op's result that nothing else has seen yet.
inline Tensor set_selective(Tensor result, bool is_set) {
  if (is_set) {
    node_of(result).add(trait::selective);
  } else {
    node_of(result).remove(trait::selective);
  }
  return result;
}

Tensor selected_zero(DType dtype);

/// The same gradient, with the trait.
Tensor as_selective(const Tensor& g);

/// The same gradient, with the trait, and in the dtype of the gradients of `value`.
inline Tensor as_gradient_of(const Node& value, const Tensor& g) {
  const Tensor marked = as_selective(g);
  return marked.dtype() == widened(value.dtype) ? marked : marked.to(widened(value.dtype));
}

/// The same gradient, with +0 for every zero.
Tensor with_plain_zeros(Tensor g);

struct WithSelection {
  std::array<std::uint32_t, 5> settings;
  Selection selection;
};

inline Selection selection_of(const Node& node) { return node.attributes.as<WithSelection>().selection; }

inline Attributes with_selection(const Attributes& attributes, const Selection& selection) {
  return Attributes::of(WithSelection{attributes.as<WithSelection>().settings, selection});
}

/// For the product of a rule's gradient with its other input.
inline Selection selection_for(const RuleInputs& rule, bool gradient_first) {
  const std::size_t other = 1 - rule.wanted;
  const Zeros of_gradient = stopping_zeros_of(rule.g);
  const Zeros of_other = rule.is_constant(other) ? Zeros::all : selection_of(rule.node).stop[other];
  Selection selection{gradient_first ? std::array{of_gradient, of_other} : std::array{of_other, of_gradient}};
  selection.marks = !selection.is_plain() && rule.wants_selection() ? 1 : 0;
  return selection;
}

/// Whether a result that a kernel made without regard to selection may need `apply_selection`.
bool may_ignore_selection(const Node& result, const Selection& selection);

/// Where one input is nothing but selected zeros, as is the gradient of a part that nothing reads, this writes the
/// result with no product, and returns true.
bool fill_if_all_stopped(const Node& result, Inputs inputs, const Selection& selection);

/// Corrects a result that may ignore selection, for an op that is linear in each of two inputs. `kernel` is the op's
/// own, without regard to selection. It is run on indicators, which counts the terms that were not stopped.
void apply_selection(const Node& result, Inputs inputs, const Selection& selection,
                     void (*kernel)(const Node& result, Inputs inputs));

/// On a device: `product` of the op's first two inputs. If the program applies selection, it is corrected in the same
/// way.
hlo::Value lowered_product(const LoweredOp& op, const std::function<hlo::Value(hlo::Value, hlo::Value)>& product);

template <class T>
bool stops(Zeros zeros, T value) {
  return zeros == Zeros::all ? value == 0 : zeros == Zeros::selected && is_selected_zero(value);
}

/// `matmul` of matrices.
Tensor chain_matmul(const Tensor& a, const Tensor& b, const Selection& selection);

}  // namespace pullback::detail
