// A user's function with all that it captured made arguments.
//
// A solver's rule needs derivatives by those tensors, and runs when the function itself may be gone.
#pragma once

#include "program/subprogram.hpp"

namespace pullback::detail {

struct ClosedFunction {
  /// Traces `function` on stand-ins like `arguments`.
  static ClosedFunction of(std::string_view caller, const std::function<Tensor(const Tensors&)>& function,
                           const Tensors& arguments);

  /// With these in place of what it captured.
  Tensor operator()(Tensors arguments, std::span<const Tensor> others) const;

  const Node& result() const { return program->output(0); }

  /// Whether each element of the result depends on no other element of the first argument than its own.
  bool is_elementwise() const;

  /// Whether the result depends on the first argument at all.
  bool uses_first_argument() const;

  SubprogramPtr program;
  Tensors captured;
};

}  // namespace pullback::detail
