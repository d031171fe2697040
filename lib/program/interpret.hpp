// Applies the ops of a program again, to other tensors. Every transform of a program is this with a rule of its own.
#pragma once

#include <functional>

#include "core/op.hpp"
#include "program/program.hpp"

namespace pullback::detail {

/// What a rule makes of one op: its value or, in place of a tuple, each of its results.
struct Applied {
  Tensor value{};
  Tensors results{};
};

using OpRule = std::function<Applied(Program::Id id, std::span<const Tensor> inputs)>;

/// The op as it is. An input is copied first if the op was traced with a simpler layout, on which it may rely.
Applied apply_unchanged(const Program& program, Program::Id id, std::span<const Tensor> inputs);

/// Gives the values `wanted`, and applies only the ops that they need.
///
/// `known` has values by their ids, the arguments first, and may end early. The op of one that is defined is not
/// applied. Any other leaf stands for itself. An op that was not tracked when it was traced is not tracked now. Without
/// a `rule`, each op is applied unchanged.
Tensors interpret(const Program& program, Tensors known, std::span<const Program::Id> wanted, const OpRule& rule = {});

std::vector<Program::Id> outputs_and_checks(const Program& program);

/// The outputs, after every check that the program holds.
Tensors interpret_with_checks(const Program& program, Tensors arguments, const OpRule& rule = {});

/// For each value, whether `interpret` would read or make it if those that `is_known` marks were given.
Flags needed_for(const Program& program, std::span<const Program::Id> wanted, const Flags& is_known);

/// The same value with the chosen traits of `like`.
Tensor with_traits_of(const Node& like, Tensor value);

/// The same graph, with the ops that each replayed call stands for. If there are any, no op has elements.
Tensor with_calls_expanded(const Tensor& root);

}  // namespace pullback::detail
