// The values of the derivation are turned into terms, in order. A value that needs a line of its own is a symbol from
// then on, and any other is written out inside its readers. Symbols are handed out only once all the lines are known,
// the user's own names first.
#include "inspect/worksheet.hpp"

#include <algorithm>

#include "core/failure.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/results.hpp"
#include "text/text_table.hpp"

namespace pullback::detail {
namespace {

constexpr std::size_t longest_inline = 16;

/// An op that adds next to nothing to what is written. Its input is named in its place.
bool is_slight(const Program& program, std::size_t value) {
  if (program.is_leaf(value)) return false;
  const Form form = program.node(value).op->notation.form;
  return !program.is_expanded(value) &&
         (form == Form::identity || form == Form::broadcast || form == Form::transpose || form == Form::negation);
}

/// A number, or a multiple of a symbol, of its transpose or of a row of it in a loop.
bool is_brief(const Term& term) {
  const Factor* factor = term.sole_factor();
  if (factor == nullptr) return term.is_number();
  if (factor->node != nullptr && is_part_of_recurrence(*factor->node)) return is_brief(factor->operands[0]);
  const bool transposed = factor->node != nullptr && factor->node->op->notation.form == Form::transpose;
  return factor->kind == Factor::Role::symbol || (transposed && is_brief(factor->operands[0]));
}

bool has_name(const Node& node) { return node.label != nullptr && !node.label->name.empty(); }

}  // namespace

Worksheet::Worksheet(const Tensor& result, Lines lines, std::size_t max_lines)
    : derivation_(result, std::max<std::size_t>(std::min(max_lines, SIZE_MAX / 64) * 2 * longest_inline, 1024)) {
  find_roles();
  write_lines(lines);
  name_values();
  mark_rows();
}

std::string Worksheet::keep_ends(std::vector<Line>& pass, std::size_t most, std::string_view noun) const {
  const std::size_t cut = cut_middle(pass, most), skipped = derivation_.skipped;
  if (cut == 0 && skipped == 0) return "";
  return sentence(cut, " ", noun, skipped == 0 ? "" : sentence(" and ", skipped, " more ops"));
}

void Worksheet::find_roles() {
  for (std::size_t i = 0; i < program().size(); ++i) {
    if (!has_name(node(i))) continue;
    names_[i] = node(i).label->name;
    given_.insert(i);
  }
  // named() makes a view, but rules may read the value under it. That is the one to name, unless it has a name.
  for (std::size_t i = program().size(); i-- > 0;) {
    if (!names_.contains(i) || program().is_leaf(i) || program().is_expanded(i) ||
        node(i).op->notation.form != Form::identity)
      continue;
    const std::size_t under = program().inputs(i)[0];
    if (i == derivation_.result || program().is_leaf(under) || names_.contains(under)) continue;
    names_[under] = names_.extract(i).mapped();
    given_.insert(under);
  }
  names_.try_emplace(derivation_.result, node(derivation_.result).size == 1 ? "ell" : "Y");
  for (std::size_t i = 0; i <= derivation_.result; ++i) {
    if (program().is_leaf(i) || !node(i).op->notation.compares) continue;
    const Inputs operands = node(i).inputs();
    if (operands[0]->input_count > 0 && !has_name(*operands[0]))
      names_.try_emplace(program().find(*operands[0]), "Y_hat");
    if (!operands[1]->literal && !has_name(*operands[1])) names_.try_emplace(program().find(*operands[1]), "Y");
  }
}

std::vector<std::size_t> Worksheet::count_uses() const {
  std::vector<std::size_t> uses(program().size());
  ++uses[derivation_.result];
  for (const auto& gradient : derivation_.gradients) ++uses[gradient.value];
  for (std::size_t i = program().size(); i-- > 0;) {
    if (uses[i] == 0) continue;
    if (is_slight(program(), i)) {
      uses[program().inputs(i)[0]] += names_.contains(i) ? 1 : uses[i];
    } else {
      for (const std::size_t input : program().inputs(i)) ++uses[input];
    }
  }
  return uses;
}

bool Worksheet::needs_line(std::size_t value, const Term& term, Lines lines, bool is_shared_or_long) const {
  if (names_.contains(value)) return true;
  const bool is_step =
      lines == Lines::every_op && (derivation_.originals[value] != nullptr || derivation_.is_gradient[value]);
  return (is_step || is_shared_or_long) && !is_slight(program(), value) && !is_brief(term);
}

void Worksheet::write_lines(Lines lines) {
  const std::vector<std::size_t> uses = count_uses();
  std::unordered_multimap<std::size_t, std::size_t> parameters_of;
  for (const auto& gradient : derivation_.gradients) parameters_of.emplace(gradient.value, gradient.of);

  std::vector<Term> terms(program().size());
  for (std::size_t i = 0; i < program().size(); ++i) {
    if (uses[i] == 0) continue;
    const Shape& shape = node(i).shape;
    std::vector<Line>& pass = derivation_.is_backward(i) ? backward : forward;
    if (program().is_leaf(i) && node(i).literal) {
      terms[i] = {literal_value(node(i))};
    } else if (program().is_leaf(i)) {
      terms[i] = symbol_term(i, shape);
      leaves.push_back(i);
    } else if (recurrence_line(node(i))) {
      const Term& given = terms[program().inputs(i).back()];
      const Term right = given.is_number() ? given : filled_out(given, without_first_axis(shape));
      pass.push_back({i, right});
      terms[i] = symbol_term(i, shape);
    } else if (!is_tuple(node(i)) || !program().is_expanded(i)) {
      std::vector<Term> operands;
      for (const std::size_t input : program().inputs(i)) operands.push_back(terms[input]);
      terms[i] = program().is_expanded(i) ? operands[0] : applied(node(i), std::move(operands));
      const bool is_long = terms[i].length() > longest_inline && !parameters_of.contains(i);
      if (needs_line(i, terms[i], lines, uses[i] > 1 || is_long)) {
        pass.push_back({i, filled_out(terms[i], shape)});
        terms[i] = symbol_term(i, shape);
      }
    }
    const auto [first, last] = parameters_of.equal_range(i);
    for (auto entry = first; entry != last; ++entry)
      backward.push_back({entry->second, filled_out(terms[i], shape), true});
  }
  order_gradients();
}

// Each gradient moves up to just after the last line that it reads, in the order of the parameters.
void Worksheet::order_gradients() {
  std::vector<std::pair<std::pair<std::size_t, std::size_t>, Line>> keyed;
  for (Line& line : backward) {
    std::size_t after = line.is_gradient ? 0 : line.value;
    for_each_symbol(line.term, [&](std::size_t symbol) { after = std::max(after, symbol); });
    keyed.emplace_back(std::pair(after, line.is_gradient ? line.value + 1 : 0), std::move(line));
  }
  std::ranges::sort(keyed, {}, [](const auto& entry) { return entry.first; });
  for (std::size_t i = 0; i < keyed.size(); ++i) backward[i] = std::move(keyed[i].second);
}

void Worksheet::name_values() {
  Symbols symbols;
  // Users' own names are claimed first, so that they keep their plain forms.
  for (const bool users : {true, false}) {
    for (std::size_t i = 0; i < program().size(); ++i) {
      if (names_.contains(i) && given_.contains(i) == users) symbols_[i] = symbols.claim(names_[i]);
    }
  }
  for (const std::size_t leaf : leaves) {
    if (symbols_.contains(leaf)) continue;
    const bool is_input =
        !node(leaf).tracked && node(leaf).rank() > 0 && !symbols.is_taken("X") && !symbols.is_taken("x");
    const char* const stem = node(leaf).tracked ? "P" : "C";
    symbols_[leaf] = is_input ? symbols.claim("X") : symbols.claim_numbered(stem);
  }
  const auto name = [&](const Line& line, const char* stem) {
    const std::optional<RecurrenceLine> recurrence = recurrence_of(line);
    if (symbols_.contains(line.value) || (recurrence && recurrence->is_of_first_input)) return;
    symbols_[line.value] = symbols.claim_numbered(stem);
  };
  for (const Line& line : forward) name(line, recurrence_of(line) ? "S" : "O");
  // Numbered from the input's end, so that Gₙ belongs with layer n.
  for (std::size_t i = backward.size(); i-- > 0;) name(backward[i], "G");
}

// A value within a loop is written with the turn that it belongs to.
void Worksheet::mark_rows() {
  std::vector<unsigned> loops(program().size());
  for (std::size_t i = 0; i < program().size(); ++i) {
    if (program().is_leaf(i)) continue;
    for (const std::size_t input : program().inputs(i)) loops[i] |= loops[input];
    loops[i] = loops_around(node(i), loops[i]);
  }
  // A state that starts the same in every turn of an outer loop may still differ between them later.
  for (std::size_t i = 0; i < program().size(); ++i) {
    const std::optional<RecurrenceLine> recurrence = program().is_leaf(i) ? std::nullopt : recurrence_line(node(i));
    if (recurrence && recurrence->is_of_first_input) loops[program().inputs(i)[0]] |= loops[i];
  }
  for (auto& [value, written] : symbols_) {
    const TextAndLatex rows = rows_in(loops[value]);
    written = {written.text + rows.text, written.latex + rows.latex};
  }
}

std::optional<RecurrenceLine> Worksheet::recurrence_of(const Line& line) const {
  return line.is_gradient || program().is_leaf(line.value) ? std::nullopt : recurrence_line(node(line.value));
}

Shape Worksheet::shape_of(const Line& line) const {
  return recurrence_of(line) ? without_first_axis(node(line.value).shape) : node(line.value).shape;
}

TextAndLatex Worksheet::range_of(const Line& line) const {
  const std::optional<RecurrenceLine> recurrence = recurrence_of(line);
  return recurrence ? recurrence->range : TextAndLatex{};
}

TextAndLatex Worksheet::left_side(const Line& line, const Indices& indices) const {
  if (const std::optional<RecurrenceLine> recurrence = recurrence_of(line)) {
    const TextAndLatex& whole = symbol(recurrence->is_of_first_input ? program().inputs(line.value)[0] : line.value);
    return with_indices({whole.text + recurrence->row.text, whole.latex + recurrence->row.latex}, indices);
  }
  TextAndLatex own = with_indices(symbol(line.value), indices);
  if (!line.is_gradient) return own;
  const TextAndLatex& loss = symbol(derivation_.result);
  return {sentence("∂", loss.text, "/∂", own.text),
          sentence("\\frac{\\partial ", loss.latex, "}{\\partial ", own.latex, "}")};
}

}  // namespace pullback::detail
