#include "train/loss_form.hpp"

#include "jit/call.hpp"
#include "program/subprogram.hpp"

namespace pullback::detail {
namespace {

/// A random key is a number too, but no weight.
bool is_zero_weight(const Node& node) {
  if (!node.literal || !node.is(ValueState::ready) || node.data == nullptr) return false;
  if (node.dtype == f32) return *node.elements<float>() == 0;
  return node.dtype == f64 && *node.elements<double>() == 0;
}

void mix_programs_into(std::uint64_t& pattern, const Node& holder) {
  for (const Subprogram* held : holder.op->programs(holder.attributes)) {
    const Program& program = held->program();
    for (Program::Id id = 0; id < program.size(); ++id) {
      const Node& node = program.node(id);
      if (program.is_leaf(id)) {
        mix_into(pattern, std::uint64_t{is_zero_weight(node)});
      } else if (node.op->view == nullptr) {  // A view may be left out at one size and not at another.
        mix_into(pattern, LossForm::pattern_of(node));
      }
    }
  }
}

}  // namespace

void mix_into(std::uint64_t& digest, std::uint64_t word) {
  digest = (std::rotl(digest, 29) ^ word) * 0x9E3779B97F4A7C15U + 1;
}

void mix_into(std::uint64_t& digest, const Op& op) {
  for (const char letter : op.name) mix_into(digest, static_cast<std::uint64_t>(letter));
}

// A user's op may be defined anew in each call, at another address.
std::uint64_t LossForm::pattern_of(const Node& result) {
  std::uint64_t pattern = 0;
  if (is_custom(result)) {
    mix_into(pattern, *result.op);
    if (result.op->programs != nullptr) mix_programs_into(pattern, result);
  } else {
    mix_into(pattern, reinterpret_cast<std::uintptr_t>(result.op));
  }
  return pattern;
}

void LossForm::add_input(std::uint64_t& pattern, const Node& input, const Op* maker) {
  if (input.op != nullptr && input.op->is_call) add_jitted_call(input);
  mix_into(pattern, maker != nullptr ? pattern_of(input) : std::uint64_t{is_zero_weight(input)});
}

void LossForm::add_jitted_call(const Node& call) {
  if (std::exchange(last_call_, call.op) == call.op) return;
  const Executable& executable = *static_cast<const CallOp*>(call.op)->executable;
  const Program& program = executable.program();
  for (Program::Id id = 0; id < program.size(); ++id) {
    if (program.is_leaf(id)) continue;
    std::uint64_t pattern = pattern_of(program.node(id));
    for (const Program::Id input : program.inputs(id)) {
      if (!program.is_leaf(input)) {
        mix_into(pattern, pattern_of(program.node(input)));
      } else if (const Tensor& constant = executable.constant(input); constant.defined()) {
        mix_into(pattern, std::uint64_t{is_zero_weight(node_of(constant))});
      }
    }
    add_pattern(pattern);
  }
}

std::uint64_t LossForm::digest() const {
  std::uint64_t all = ordered_;
  mix_into(all, std::hash<decltype(patterns_)>()(patterns_));
  return all;
}

}  // namespace pullback::detail
