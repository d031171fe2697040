// Decides which values of a derivation get a line and a symbol of their own.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "inspect/derivation.hpp"
#include "inspect/recurrences.hpp"
#include "inspect/symbols.hpp"
#include "inspect/terms.hpp"

namespace pullback::detail {

class Worksheet {
 public:
  /// With `shared`, a value has a line only if it is named, used twice, or too long to write inside another.
  enum class Lines { shared, every_op };

  struct Line {
    std::size_t value;  ///< The value that it defines or, for a gradient, the parameter.
    Term term;
    bool is_gradient = false;
  };

  /// Only about `max_lines` of each pass need be right.
  Worksheet(const Tensor& result, Lines lines, std::size_t max_lines);

  /// Leaves the first and last of one pass's lines, `most` in all. Returns what is not shown, such as "5 lines", or "".
  std::string keep_ends(std::vector<Line>& pass, std::size_t most, std::string_view noun) const;

  const Derivation& derivation() const { return derivation_; }
  const Program& program() const { return derivation_.program; }
  const Node& node(std::size_t value) const { return program().node(value); }
  const TextAndLatex& symbol(std::size_t value) const { return symbols_.at(value); }
  /// That of one row, for a line of a recurrence.
  Shape shape_of(const Line& line) const;
  /// The turns that a line holds for, or nothing.
  TextAndLatex range_of(const Line& line) const;
  /// "O₁", "S₁[t+1]" or "∂ℓ/∂W₁".
  TextAndLatex left_side(const Line& line, const Indices& indices = {}) const;

  std::vector<std::size_t> leaves;
  std::vector<Line> forward;
  std::vector<Line> backward;

 private:
  std::vector<std::size_t> count_uses() const;
  void find_roles();
  bool needs_line(std::size_t value, const Term& term, Lines lines, bool is_shared_or_long) const;
  void write_lines(Lines lines);
  void order_gradients();
  void name_values();
  void mark_rows();
  std::optional<RecurrenceLine> recurrence_of(const Line& line) const;

  Derivation derivation_;
  std::unordered_map<std::size_t, std::string> names_;  ///< Users' names, and the roles of a loss's operands.
  std::unordered_set<std::size_t> given_;               ///< The values that users named.
  std::unordered_map<std::size_t, TextAndLatex> symbols_;
};

}  // namespace pullback::detail
