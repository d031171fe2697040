// One pass gives out the registers. When none is free, it takes the one whose value is needed last.
#include "kernels/codegen/assembler.hpp"

#include <utility>

namespace pullback::kernels {

std::size_t Assembler::assemble(const Code& code, std::uint32_t stride) {
  code_ = &code;
  is_loop_ = stride != 0;
  schedule();
  holders_.fill(none);
  free_spills_.clear();
  spills_ = untested_guards_ = 0;
  const std::size_t top = begin_function();
  for (now_ = 0; now_ + code.last_stores.size() < order_.size(); ++now_) emit(order_[now_]);
  if (untested_guards_ > 0) test_guards();
  for (; now_ < order_.size(); ++now_) emit(order_[now_]);
  if (is_loop_) end_loop(top, stride);
  end_function();
  return spill_size() * spills_;
}

Assembler::Operands Assembler::operands_of(const Instruction& i) {
  if (is_in_memory(i)) return {};
  if (i.operation == Operation::store) return std::span(i.operands).last(1);
  return {i.operands.begin(), std::ranges::find(i.operands, none)};
}

/// Orders what is needed, with each store and guard just after its value, and finds every operand's next use.
void Assembler::schedule() {
  const std::size_t count = code_->instructions.size();
  std::vector<Value>& effects = unscheduled_effects_;  // A member, so that its memory serves every function.
  effects = code_->effects;
  std::ranges::sort(effects, {}, [&](Value effect) { return std::pair(operands_of(at(effect))[0], effect); });
  effects.erase(std::unique(effects.begin(), effects.end()), effects.end());
  places_.assign(count, {});
  order_ = code_->last_stores;
  for (const Value store : order_) places_[at(store).operands[2]].next_use = 0;
  for (auto value = static_cast<Value>(count); value-- > 0;) {
    for (; !effects.empty() && operands_of(at(effects.back()))[0] == value; effects.pop_back()) {
      order_.push_back(effects.back());
      places_[value].next_use = 0;
    }
    if (places_[value].next_use == none || is_in_memory(at(value))) continue;
    order_.push_back(value);
    for (const Value operand : operands_of(at(value))) places_[operand].next_use = 0;
  }
  std::ranges::reverse(order_);
  places_.assign(count, {});
  later_uses_.resize(order_.size());
  for (auto position = static_cast<std::uint32_t>(order_.size()); position-- > 0;) {
    const std::span operands = operands_of(at(order_[position]));
    for (std::size_t i = 0; i < operands.size(); ++i) later_uses_[position][i] = places_[operands[i]].next_use;
    for (const Value operand : operands) places_[operand].next_use = position;
  }
}

void Assembler::emit(Value value) {
  const Instruction& i = at(value);
  const Operands operands = operands_of(i);
  pinned_ = 0;
  for (const Value operand : operands) {
    if (places_[operand].in_register >= 0) pin(places_[operand].in_register);
  }
  if (i.operation == Operation::call) return call(value, operands);
  int target = -1;
  if (i.operation == Operation::store) {
    emit_store(register_of(operands[0]), i);
    const bool is_as_wide = Code::register_words == 4 || i.is_wide == at(operands[0]).is_wide;
    if (is_whole(i) && is_as_wide && needs_spill(operands[0])) places_[operands[0]].stored_by = value;
  } else if (i.operation == Operation::refuse_any) {
    emit_guard(register_of(operands[0]));
    if (++untested_guards_ == 128) test_guards();  // So that long code does not run on in vain.
  } else {
    target = emit_operation(i, operands);
  }
  pass(operands);
  if (target >= 0) hold(target, value);
}

/// No register outlives a call.
void Assembler::call(Value value, Operands operands) {
  for (std::size_t k = 0; k < operands.size(); ++k) emit_argument(k, register_of(operands[k]), at(value));
  pass(operands);
  for (int number = 0; number < registers_; ++number) {
    if (holders_.data()[number] != none) evict(number);
  }
  emit_call(at(value));
  hold(0, value);
}

void Assembler::test_guards() {
  emit_test_of_guards();
  untested_guards_ = 0;
}

Assembler::Home Assembler::home_of(Value value) const {
  const Place& place = places_[value];
  const Instruction& i = at(place.stored_by != none ? place.stored_by : value);
  if (i.operation == Operation::constant) return {Home::Area::constants, none, sizeof(Code::Words) * i.operands[0]};
  if (i.operation == Operation::store || is_in_memory(i)) return {Home::Area::array, i.operands[0], i.operands[1]};
  return {Home::Area::spills, none, spill_size() * place.spill};
}

int Assembler::take_register() {
  int chosen = -1;
  std::uint64_t furthest = 0;
  for (int number = 0; number < registers_; ++number) {
    if ((pinned_ >> number & 1U) != 0) continue;
    const Value holder = holders_.data()[number];
    if (holder == none) return pin(number);
    // One that need not be written out counts as further off.
    const std::uint64_t wait = std::uint64_t{places_[holder].next_use - now_ + 1} * (needs_spill(holder) ? 1 : 3);
    if (wait > furthest) {
      furthest = wait;
      chosen = number;
    }
  }
  evict(chosen);
  return pin(chosen);
}

void Assembler::evict(int number) {
  const Value value = std::exchange(holders_.data()[number], none);
  if (needs_spill(value)) {
    if (free_spills_.empty()) free_spills_.push_back(spills_++);
    places_[value].spill = free_spills_.back();
    free_spills_.pop_back();
    emit_spill(number, value);
  }
  places_[value].in_register = -1;
}

int Assembler::pin(int number) {
  pinned_ |= 1U << number;
  return number;
}

bool Assembler::needs_spill(Value value) const {
  return !is_in_memory(at(value)) && places_[value].spill == none && places_[value].stored_by == none;
}

int Assembler::register_of(Value value) {
  if (places_[value].in_register < 0) {
    const int number = take_register();
    emit_load(number, value);
    hold(number, value);
  }
  return places_[value].in_register;
}

int Assembler::register_for_result(const Instruction& i, Operands operands) {
  for (std::size_t k = operands.size(); k-- > 0;) {
    if (ends_in_register(i, k)) return register_holding(operands[k]);
  }
  return take_register();
}

void Assembler::hold(int number, Value value) {
  holders_.data()[number] = value;
  places_[value].in_register = static_cast<std::int8_t>(number);
}

/// Notes the operands' next uses, and frees the places of those that have none.
void Assembler::pass(Operands operands) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Place& place = places_[operands[i]];
    place.next_use = later_uses_[now_][i];
    if (place.next_use != none) continue;
    if (place.in_register >= 0) holders_.data()[std::exchange(place.in_register, -1)] = none;
    if (place.spill != none) free_spills_.push_back(std::exchange(place.spill, none));
  }
}

}  // namespace pullback::kernels
