/// @file
/// @ingroup topic_checking
/// Looking at a graph: its equations, its picture and its sizes. All work after `backward()` too.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "pullback/tensor.hpp"

namespace pullback {

/// Options of `equations` and `to_dot`.
struct EquationOptions {
  bool shapes = false;          ///< Write each value's shape beside it. A picture always has them.
  std::size_t max_lines = 100;  ///< For each pass. Past this, the middle is left out and counted.
};

/// The forward and backward pass in matrix notation.
class Equations {
 public:
  /// The equations as Unicode text, one to a line.
  const std::string& text() const { return own_.text; }
  /// The equations as LaTeX: an `align*` environment, which needs the amsmath package.
  const std::string& latex() const { return own_.latex; }
  /// The equations as Markdown, with headings and `math` blocks.
  const std::string& markdown() const { return own_.markdown; }

  /// The equations for one element of each value, with subscripts and explicit sums. An axis of extent 1 has no index.
  Equations indexed() const {
    Equations same = *this;
    same.own_ = indexed_;
    return same;
  }

 private:
  friend Equations equations(const Tensor& loss, const EquationOptions& options);
  struct Forms {
    std::string text, latex, markdown;
  };
  Forms own_, indexed_;
};

/// Runs the derivative rules on the graph under a one-element `loss`, without values, and writes down what they build.
Equations equations(const Tensor& loss, const EquationOptions& options = {});
/// Prints the equations as plain text.
std::ostream& operator<<(std::ostream& stream, const Equations& equations);

/// The graph under `result` in Graphviz's DOT language, with a box for each op. If `result` has one element, the
/// backward pass stands beside it.
std::string to_dot(const Tensor& result, const EquationOptions& options = {});

/// The ops of a forward pass, and what they cost.
struct Summary {
  /// One op of the pass.
  struct Row {
    std::string op;               ///< The op's name.
    std::string name;             ///< The name of the result, which is empty unless it was named.
    std::string inputs;           ///< The names and shapes of the inputs.
    Shape shape;                  ///< The shape of the result.
    std::int64_t parameters = 0;  ///< Elements of the parameters that this op is the first to use.
    double arithmetic = 0;        ///< Floating-point operations.
    std::int64_t bytes = 0;       ///< The size of the result. A view has none of its own.
  };

  std::vector<Row> rows;        ///< One for each op, with each after those that made its inputs.
  std::int64_t parameters = 0;  ///< The total number of elements in the parameters.
  double arithmetic = 0;        ///< The total number of floating-point operations.
  std::int64_t bytes = 0;       ///< The total size of the ops' results.

  /// A table of at most `max_rows` ops, then the totals.
  std::string text(std::size_t max_rows = 100) const;
};

/// Lists the ops that made `result`, with their shapes and costs.
Summary summary(const Tensor& result);
/// Prints the summary as a table.
std::ostream& operator<<(std::ostream& stream, const Summary& summary);

}  // namespace pullback
