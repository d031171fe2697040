// What the processors' assemblers share: the order of the instructions, and which value is in which register.
#pragma once

#include <memory>

#include "kernels/codegen/code.hpp"

namespace pullback::kernels {

/// Writes functions whose arguments are the arena or a loop's place, the list of arrays, the constants and the spills.
/// One returns 0, or its first argument if a guard fails.
class Assembler {
 public:
  Assembler(const Assembler&) = delete;
  Assembler& operator=(const Assembler&) = delete;
  virtual ~Assembler() = default;

  /// Appends the function to `bytes`, and returns how many bytes it spills at most.
  std::size_t assemble(const Code& code, std::uint32_t stride);

  std::vector<std::uint8_t> bytes;

 protected:
  using Value = Code::Value;
  using Instruction = Code::Instruction;
  using Operands = std::span<const Value>;
  static constexpr Value none = Code::none;

  /// Where the whole of a value lies that is in no register.
  struct Home {
    enum class Area : std::uint8_t { array, constants, spills };
    Area area;
    Value array;
    std::size_t offset;
  };

  /// It gives out the vector registers from 0 up to that count.
  explicit Assembler(int registers) : registers_(registers) {}

  /// Returns where in `bytes` the first turn of a loop starts.
  virtual std::size_t begin_function() = 0;
  virtual void end_loop(std::size_t top, std::uint32_t stride) = 0;
  virtual void end_function() = 0;

  virtual void emit_load(int number, Value value) = 0;
  virtual void emit_spill(int number, Value value) = 0;
  virtual void emit_store(int number, const Instruction& store) = 0;
  /// Adds a register's bits to those that the guards have found.
  virtual void emit_guard(int number) = 0;
  /// Leaves the function if the guards have found any.
  virtual void emit_test_of_guards() = 0;
  /// Puts an operand where a call will read it.
  virtual void emit_argument(std::size_t position, int number, const Instruction& call) = 0;
  /// Leaves the result in register 0. No other register holds anything by then.
  virtual void emit_call(const Instruction& call) = 0;
  /// Returns the result's register.
  virtual int emit_operation(const Instruction& i, Operands operands) = 0;

  const Code& code() const { return *code_; }
  bool is_loop() const { return is_loop_; }
  const Instruction& at(Value value) const { return code_->instructions[value]; }

  /// Whether a load or a store moves all of a register.
  static bool is_whole(const Instruction& i) { return i.setting == (i.is_wide ? Code::register_words : 4); }
  Home home_of(Value value) const;

  /// Negative if it is in none.
  int register_holding(Value value) const { return places_[value].in_register; }
  /// Loads it if need be. Like the next, this keeps the register until the instruction has been written.
  int register_of(Value value);
  int take_register();

  /// Whether an operand of the current instruction is in a register, and is not needed afterwards.
  bool ends_in_register(const Instruction& i, std::size_t operand) const {
    return later_uses_[now_][operand] == none && places_[i.operands[operand]].in_register >= 0;
  }
  /// The register of such an operand, or else another.
  int register_for_result(const Instruction& i, Operands operands);

 private:
  struct Place {
    std::uint32_t next_use = none;  ///< A position in `order_`.
    std::int8_t in_register = -1;
    Value spill = none;
    Value stored_by = none;  ///< A store of all of it, which saves a spill.
  };

  static bool is_in_memory(const Instruction& i) { return i.operation <= Operation::load_one; }
  static Operands operands_of(const Instruction& i);
  std::size_t spill_size() const { return 4 * (code_->is_narrow ? 4 : Code::register_words); }
  bool needs_spill(Value value) const;

  void schedule();
  void emit(Value value);
  void call(Value value, Operands operands);
  void test_guards();
  void evict(int number);
  int pin(int number);
  void hold(int number, Value value);
  void pass(Operands operands);

  int registers_;
  const Code* code_ = nullptr;
  bool is_loop_ = false;
  std::vector<Value> order_, unscheduled_effects_, free_spills_;
  std::vector<std::array<std::uint32_t, 3>> later_uses_;
  std::vector<Place> places_;
  std::array<Value, 32> holders_{};
  std::uint32_t now_ = 0, spills_ = 0, pinned_ = 0, untested_guards_ = 0;
};

/// For x86-64 with AVX2. It is defined only where that is the processor.
std::unique_ptr<Assembler> make_x86_assembler();

/// For 64-bit Arm with NEON.
std::unique_ptr<Assembler> make_arm_assembler();

}  // namespace pullback::kernels
