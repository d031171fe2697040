// Works out a worksheet's simplified terms, with the leaves of a graph whose values are all still held.
#pragma once

#include <map>

#include "inspect/worksheet.hpp"
#include "support/expectations.hpp"

namespace pullback::test {

/// It is the recorder while the graph is made.
class TermEvaluator final : public detail::Recorder {
 public:
  void record(detail::Node& result, detail::Inputs inputs) override;

  /// By the identity of each parameter and variable.
  std::map<std::uint64_t, Tensor> gradients(const detail::Worksheet& sheet);

 private:
  using Line = detail::Worksheet::Line;
  /// The turn of each loop that a term lies in, by its letter.
  using Turns = std::map<std::string, std::int64_t>;

  Tensor value_of(const detail::Term& term, const Turns& turns);
  Tensor value_of(const detail::Factor& factor, const Turns& turns);
  Tensor value_of_symbol(std::size_t symbol, const Turns& turns);
  Tensor row_of(const detail::Term& whole, const std::string& row, const Turns& turns);
  Tensor row_of_symbol(std::size_t symbol, std::int64_t row, Turns turns);
  Tensor right_side(const Line& line, const Turns& turns);
  std::int64_t turns_of_while_loop();

  Tensors held_;
  const detail::Worksheet* sheet_ = nullptr;
  std::map<std::size_t, const Line*> lines_, next_lines_;  // By the symbol that they define.
  std::map<std::tuple<std::size_t, std::int64_t, Turns>, Tensor> known_;
};

}  // namespace pullback::test
