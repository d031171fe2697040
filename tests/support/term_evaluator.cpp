#include "support/term_evaluator.hpp"

#include <numeric>

#include "ops/shapes/views.hpp"

namespace pullback::test {
namespace {

constexpr std::int64_t no_row = -1;

/// "t+1" from "[t+1]".
std::string row_defined_by(const detail::Node& node) {
  const std::string text = detail::recurrence_line(node)->row.text;
  return text.substr(1, text.size() - 2);
}

}  // namespace

void TermEvaluator::record(detail::Node& result, detail::Inputs inputs) {
  detail::evaluate(result, inputs);
  for (detail::Node* input : inputs) held_.push_back(*detail::Borrowed(input));
}

std::map<std::uint64_t, Tensor> TermEvaluator::gradients(const detail::Worksheet& sheet) {
  sheet_ = &sheet;
  for (const auto* pass : {&sheet.forward, &sheet.backward}) {
    for (const Line& line : *pass) {
      if (line.is_gradient) continue;
      const auto recurrence = detail::recurrence_line(sheet.node(line.value));
      lines_[line.value] = &line;
      if (recurrence && recurrence->is_of_first_input) next_lines_[sheet.program().inputs(line.value)[0]] = &line;
    }
  }
  std::map<std::uint64_t, Tensor> found;
  for (const Line& line : sheet.backward) {
    if (line.is_gradient) found[sheet.node(line.value).identity()] = value_of(line.term, {});
  }
  return found;
}

Tensor TermEvaluator::value_of(const detail::Term& term, const Turns& turns) {
  Tensor value = scalar(term.numerator / term.denominator);
  for (const auto& factor : term.factors) value *= value_of(*factor, turns);
  for (const auto& divisor : term.divisors) value /= value_of(*divisor, turns);
  return value;
}

Tensor TermEvaluator::value_of(const detail::Factor& factor, const Turns& turns) {
  using Kind = detail::Factor::Role;
  if (factor.kind == Kind::symbol) return value_of_symbol(factor.symbol, turns);
  if (factor.node != nullptr && detail::is_part_of_recurrence(*factor.node)) {
    const auto row = factor.node->op->notation.settings;
    return row != nullptr ? row_of(factor.operands[0], row(*factor.node), turns) : value_of(factor.operands[0], turns);
  }
  Tensors operands;
  for (const auto& operand : factor.operands) operands.push_back(value_of(operand, turns));
  if (factor.kind == Kind::broadcast) return broadcast_to(operands[0], factor.shape);
  if (factor.kind == Kind::sum) return std::accumulate(operands.begin(), operands.end(), scalar(0), std::plus());
  if (factor.node->op->name == "cond") return operands[operands[0].item() != 0 ? 1 : 2];
  std::vector<detail::Node*> inputs;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    operands[i] = detail::contiguous(operands[i].to(factor.node->inputs()[i]->dtype));
    inputs.push_back(&detail::node_of(operands[i]));
  }
  return detail::run(*factor.node->op, inputs, factor.node->attributes, &factor.shape).detach();
}

Tensor TermEvaluator::value_of_symbol(std::size_t symbol, const Turns& turns) {
  const detail::Node& node = sheet_->node(symbol);
  if (sheet_->program().is_leaf(symbol)) {
    const detail::Node* original = sheet_->derivation().originals[symbol];
    return *detail::Borrowed(const_cast<detail::Node*>(original != nullptr ? original : &node));
  }
  Tensor& known = known_[{symbol, no_row, turns}];
  if (known.defined()) return known;
  if (!detail::recurrence_line(node)) return known = value_of(lines_.at(symbol)->term, turns);
  Tensors rows;
  for (std::int64_t row = 0; row < node.shape[0]; ++row) rows.push_back(row_of_symbol(symbol, row, turns));
  return known = stack(rows);
}

Tensor TermEvaluator::row_of(const detail::Term& whole, const std::string& row, const Turns& turns) {
  std::int64_t number = 0;
  if (row == "n") {
    number = turns_of_while_loop();
  } else if (std::isdigit(static_cast<unsigned char>(row[0])) != 0) {
    number = std::stoll(row);
  } else {
    number = turns.at(row.substr(0, 1)) + (row.ends_with("+1") ? 1 : 0);
  }
  const detail::Factor* factor = whole.sole_factor();
  if (factor != nullptr && factor->node != nullptr && factor->node->op->name == "whole_stack")
    factor = factor->operands[0].sole_factor();
  const bool is_recurrence = factor != nullptr && factor->kind == detail::Factor::Role::symbol &&
                             lines_.contains(factor->symbol) && detail::recurrence_line(sheet_->node(factor->symbol));
  if (!is_recurrence) return value_of(whole, turns)[number];
  return whole.numerator / whole.denominator * row_of_symbol(factor->symbol, number, turns);
}

Tensor TermEvaluator::row_of_symbol(std::size_t symbol, std::int64_t row, Turns turns) {
  Tensor& known = known_[{symbol, row, turns}];
  if (known.defined()) return known;
  const Line* line = lines_.at(symbol);
  if (next_lines_.contains(symbol)) {
    const std::string first = row_defined_by(sheet_->node(symbol));
    if (row == (first == "n" ? turns_of_while_loop() : std::stoll(first))) return known = right_side(*line, turns);
    line = next_lines_.at(symbol);
  }
  const std::string defined = row_defined_by(sheet_->node(line->value));
  turns[defined.substr(0, 1)] = row - (defined.ends_with("+1") ? 1 : 0);
  return known = right_side(*line, turns);
}

// A number stands for a whole row of it.
Tensor TermEvaluator::right_side(const Line& line, const Turns& turns) {
  const Tensor value = value_of(line.term, turns);
  return line.term.is_number() ? broadcast_to(value, sheet_->shape_of(line)) : value;
}

std::int64_t TermEvaluator::turns_of_while_loop() {
  for (const auto& [symbol, line] : next_lines_) {
    if (!sheet_->range_of(*line).text.ends_with("until it is false")) continue;
    std::int64_t turns = 0;
    for (; row_of_symbol(symbol, turns, {}).item() != 0; ++turns) {
      if (turns == 100) throw std::runtime_error("the loop does not end");
    }
    return turns;
  }
  throw std::runtime_error("no line says what n is");
}

}  // namespace pullback::test
