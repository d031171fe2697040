// Writes a loop as its recurrence, and a branch as a choice, in ops that only equations know.
//
// A loop's body is applied once, to rows of its states and sequences: S[0] = H, then S[t+1] = tanh(S[t] W + X[t]). What
// follows the loop reads S[100]. So the lines of a loop do not depend on its length.
#pragma once

#include <optional>

#include "core/op.hpp"
#include "inspect/symbols.hpp"

namespace pullback::detail {

/// The tracer's expander for a derivation.
class Recurrences {
 public:
  std::optional<Tensors> operator()(const Node& result, Inputs inputs);

 private:
  Tensors of_loop(const Node& tuple, const Tensors& inputs);

  std::uint8_t depth_ = 0;
};

/// What a line needs to know of such an op.
struct RecurrenceLine {
  bool is_of_first_input;  ///< It defines a row of that input, and has no symbol of its own.
  TextAndLatex row;        ///< "[t+1]"
  TextAndLatex range;      ///< "t = 0, …, 99", or nothing.
};

/// Nothing unless the op defines a state, a next state or a stack. Its last input is then the right side.
std::optional<RecurrenceLine> recurrence_line(const Node& node);

/// Whether it only picks a row of its first input, or the whole.
bool is_part_of_recurrence(const Node& node);

/// A bit for each loop that a value lies in, by depth, from those of its inputs together.
unsigned loops_around(const Node& node, unsigned of_inputs);

/// "[t][u]"
TextAndLatex rows_in(unsigned loops);

}  // namespace pullback::detail
