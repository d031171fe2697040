// An op is described by a list of words: its definition, attributes and type, the type of each input, and the identity
// of each input that a batch must share. Ops with equal lists are one class. All the lists lie in one array, and a hash
// table with open addressing finds them.
#include "batching/op_classes.hpp"

#include <algorithm>

namespace pullback::detail {
namespace {

constexpr std::uint32_t empty_slot = UINT32_MAX;

/// Whether it only shows its input in another way, as a weight's transpose does. Each call makes a new one.
bool is_tracked_view(const Node& node) {
  return node.input_count == 1 && node.op->view != nullptr && node.identity() == 0 && !is_custom(node);
}

bool is_whole_parameter(const Node& operand) {
  const Node* base = &operand;
  while (is_tracked_view(*base)) base = base->inputs()[0];
  return is_parameter(base->identity()) && base->size == operand.size;
}

}  // namespace

bool must_be_shared(const Node& op, std::size_t i, const Node& operand) {
  constexpr std::int64_t most_stacked_elements = 1 << 12;
  if (is_symbolic(operand)) return false;
  if (operand.literal || operand.size > most_stacked_elements || is_whole_parameter(operand)) return true;
  const OpKind kind = op.op->kind;
  if (i == 0 || kind == OpKind::pointwise || kind == OpKind::joining) return false;
  // These may be an op's settings, such as an epsilon or a sparse pattern, which its batching rule takes as shared.
  return i > 1 || kind == OpKind::bilinear || (operand.rank() == 0 && is_float(operand.dtype));
}

void OpClasses::add_type(const Node& node) {
  constexpr std::uint64_t layout_bits = 0xFF00;
  words_.push_back(kind_word(node) & ~layout_bits);
  for (const std::int64_t extent : node.shape) words_.push_back(static_cast<std::uint64_t>(extent));
}

void OpClasses::add_op(const Node& node) {
  words_.push_back(reinterpret_cast<std::uintptr_t>(node.op));
  for (const std::uint64_t word : node.attributes.words()) words_.push_back(word);
  add_type(node);
}

// A tracked operand is known by the way to its gradient, and any other by its elements.
void OpClasses::add_identity(const Node& operand) {
  if (operand.tracked) {
    const Node* base = &operand;
    for (; is_tracked_view(*base); base = base->inputs()[0]) add_op(*base);
    words_.push_back(reinterpret_cast<std::uintptr_t>(base));
  } else if (operand.size == 1) {
    std::memcpy(&words_.emplace_back(0), operand.data, static_cast<std::size_t>(width_of(operand.dtype)));
    words_.push_back(operand.literal ? 1 : 0);
  } else {
    words_.push_back(reinterpret_cast<std::uintptr_t>(operand.data));
    words_.push_back(static_cast<std::uint64_t>(operand.layout));
    if (operand.layout == Layout::strided)
      words_.insert(words_.end(), operand.strides.begin(), operand.strides.begin() + operand.rank());
  }
}

std::uint32_t OpClasses::number_of(const Node& op, Inputs inputs, bool is_differentiated) {
  const std::size_t first = words_.size();
  words_.push_back(is_differentiated ? 1 : 0);
  add_op(op);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    add_type(*inputs[i]);
    const bool is_shared = must_be_shared(op, i, *inputs[i]);
    words_.push_back(is_shared ? 1 : 0);
    if (is_shared) add_identity(*inputs[i]);
  }
  std::uint64_t hash = 0;
  for (const std::uint64_t word : std::span(words_).subspan(first))
    hash = std::rotl(hash, 7) + word * 0x9E3779B97F4A7C15;
  return number_of({.hash = hash ^ hash >> 32,
                    .first_word = static_cast<std::uint32_t>(first),
                    .word_count = static_cast<std::uint32_t>(words_.size() - first),
                    .is_differentiated = is_differentiated,
                    .is_cheap = is_pointwise(*op.op) || op.op->view != nullptr});
}

PoolVector<std::uint32_t> OpClasses::numbers_of(const OpClasses& other) {
  PoolVector<std::uint32_t> numbers;
  numbers.reserve(other.size());
  for (Class met : other.classes_) {
    const std::span words = other.words_of(met);
    met.first_word = static_cast<std::uint32_t>(words_.size());
    words_.insert(words_.end(), words.begin(), words.end());
    numbers.push_back(number_of(met));
  }
  return numbers;
}

std::span<const std::uint64_t> OpClasses::words_of(const Class& known) const {
  return std::span(words_).subspan(known.first_word, known.word_count);
}

std::uint32_t& OpClasses::slot_for(const Class& met) {
  for (std::size_t at = met.hash;; ++at) {
    std::uint32_t& slot = slots_[at & (slots_.size() - 1)];
    if (slot == empty_slot) return slot;
    if (classes_[slot].hash == met.hash && std::ranges::equal(words_of(classes_[slot]), words_of(met))) return slot;
  }
}

std::uint32_t OpClasses::number_of(const Class& met) {
  if (2 * classes_.size() >= slots_.size()) {
    slots_.assign(std::max<std::size_t>(4 * slots_.size(), 128), empty_slot);
    for (std::uint32_t number = 0; number < classes_.size(); ++number) slot_for(classes_[number]) = number;
  }
  std::uint32_t& slot = slot_for(met);
  if (slot == empty_slot) {
    slot = static_cast<std::uint32_t>(classes_.size());
    classes_.push_back(met);
  } else {
    words_.resize(met.first_word);
  }
  return slot;
}

}  // namespace pullback::detail
