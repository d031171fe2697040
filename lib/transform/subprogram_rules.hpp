// What the rules of loops and branches share: the derivatives of a subprogram, as ops of a trace that is under way.
#pragma once

#include "autodiff/cotangent.hpp"
#include "program/subprogram.hpp"

namespace pullback::detail {

Flags tracked_among(Inputs nodes);
Flags defined_among(std::span<const Tensor> tensors);
/// For an op with several results.
Flags wanted_inputs(const RuleInputs& rule);
Tensors inputs_of(const Node& node);

/// Stand-ins for the arguments, of which only those that are marked are tracked. Rules treat the others as constants.
Tensors stand_ins_for(const Subprogram& subprogram, const Flags& is_tracked);

/// A stand-in for a gradient or a tangent of `value`.
Tensor derivative_stand_in(const Node& value);
/// One of those for each output, or each argument, that is marked. The others are undefined.
Tensors seed_stand_ins(const Subprogram& subprogram, const Flags& has_seed);
Tensors tangent_stand_ins(const Subprogram& subprogram, const Flags& moves);

/// A derivative of `value` with its full shape and dtype. An undefined one becomes selected zeros.
Tensor filled_derivative(const Node& value, const Tensor& derivative);

/// The outputs of a subprogram, and the gradients that seeds for some of them give to the `wanted` arguments.
struct Pullback {
  Pullback(const Subprogram& subprogram, const Tensors& arguments, const Tensors& seeds, const Flags& wanted);

  Tensors outputs;
  std::vector<Cotangent> gradients;  ///< One for each argument.
};

/// The outputs of a subprogram, and their tangents from those of some arguments.
struct Pushforward {
  Pushforward(const Subprogram& subprogram, const Tensors& arguments, const Tensors& of_arguments);

  /// Appends the tangent of each output that `is_given` marks, with its full shape and dtype.
  void append_tangents(const Subprogram& subprogram, const Flags& is_given, Tensors& list) const;

  Tensors outputs;
  Tensors tangents;
};

/// Those of `all` that are marked.
template <class T>
std::vector<T> marked(const std::vector<T>& all, const Flags& is_marked) {
  std::vector<T> some;
  for (std::size_t i = 0; i < is_marked.size(); ++i) {
    if (is_marked[i]) some.push_back(all[i]);
  }
  return some;
}

template <class T>
std::vector<T> part_of(const std::vector<T>& all, std::size_t begin, std::size_t end) {
  return {all.begin() + static_cast<std::ptrdiff_t>(begin), all.begin() + static_cast<std::ptrdiff_t>(end)};
}

/// The tensors of each list in turn, without those that are undefined.
Tensors all_defined(std::initializer_list<Tensors> lists);

}  // namespace pullback::detail
