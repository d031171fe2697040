#include "jit/folded_ops.hpp"

#include "core/layout.hpp"

namespace pullback::detail {
namespace {

/// A smaller op takes less time than listing it would.
constexpr std::int64_t least_listed_elements = 4096;
constexpr std::size_t most_listed_bytes = std::size_t{64} << 20;

/// An op that holds a program knows it by an address, which may be another program's by the next call.
bool is_worth_listing(const Node& result, Inputs inputs) {
  if (result.op->view != nullptr || result.op->programs != nullptr) return false;
  const auto is_large = [](const Node* node) { return node->size >= least_listed_elements; };
  return is_large(&result) || std::ranges::any_of(inputs, is_large);
}

bool are_of_one_form(const Node& a, const Node& b) {
  return kind_word(a) == kind_word(b) && a.shape == b.shape && have_same_layout(a, b);
}

}  // namespace

bool FoldedOps::Entry::is_repeated_by(const Node& other, Inputs its_inputs) const {
  if (op != other.op || attributes != other.attributes || !are_of_one_form(node_of(result), other)) return false;
  return std::ranges::equal(inputs, its_inputs, [](const Tensor& own, const Node* given) {
    return are_of_one_form(node_of(own), *given) && have_same_elements(node_of(own), *given);
  });
}

// While an array has this second holder, nothing writes over it.
Tensor FoldedOps::kept(const Node& node) {
  if (node.buffer != nullptr && buffers_.insert(node.buffer).second)
    bytes_ += static_cast<std::size_t>(node.size * width_of(node.dtype));
  return sharing(node);
}

void FoldedOps::evaluate(Node& result, Inputs inputs, const FoldedOps* earlier) {
  if (bytes_ >= most_listed_bytes || !is_worth_listing(result, inputs)) {
    detail::evaluate(result, inputs);
    return;
  }
  for (const Node* input : inputs) ensure_value(*input);
  const std::size_t place = entries_.size();
  const Entry* const before =
      earlier != nullptr && place < earlier->entries_.size() ? &earlier->entries_[place] : nullptr;
  if (before != nullptr && before->is_repeated_by(result, inputs)) {
    share_value(result, node_of(before->result), 0);
  } else {
    compute(result, inputs);
  }
  Entry entry{result.op, result.attributes, kept(result), {}};
  for (const Node* input : inputs) entry.inputs.push_back(kept(*input));
  entries_.push_back(std::move(entry));
}

}  // namespace pullback::detail
