// Machine code for 64-bit Arm. Each operation is the NEON instruction that Highway gives the kernels, so the bits
// agree.
//
// The arguments are in x0 to x3, the addresses of arrays in x4 to x15, and x16 holds a large offset for a moment. That
// leaves out x18, which some systems keep for themselves.
#include <cstring>

#include "kernels/codegen/arm_instructions.hpp"
#include "kernels/codegen/assembler.hpp"

namespace pullback::kernels {
namespace {

/// For each word of a result, the word that it is: 0 to 3 of the first operand, or 4 to 7 of the second.
using WordOrder = std::array<arm::Word, 4>;

struct Permutation {
  arm::Word instruction;
  WordOrder gives;
};

// Those of two operands. Each is also tried with one operand in both places.
constexpr std::array<Permutation, 12> arm_permutations{{{arm::ext(0), {0, 1, 2, 3}},
                                                        {arm::zip1 | arm::on_doubles, {0, 1, 4, 5}},
                                                        {arm::zip2 | arm::on_doubles, {2, 3, 6, 7}},
                                                        {arm::ext(2), {2, 3, 4, 5}},
                                                        {arm::uzp1, {0, 2, 4, 6}},
                                                        {arm::uzp2, {1, 3, 5, 7}},
                                                        {arm::zip1, {0, 4, 1, 5}},
                                                        {arm::zip2, {2, 6, 3, 7}},
                                                        {arm::trn1, {0, 4, 2, 6}},
                                                        {arm::trn2, {1, 5, 3, 7}},
                                                        {arm::ext(1), {1, 2, 3, 4}},
                                                        {arm::ext(3), {3, 4, 5, 6}}}};

class ArmAssembler final : public Assembler {
 public:
  ArmAssembler() : Assembler(spare_vector) {}

 private:
  using Word = arm::Word;
  static constexpr int spare_vector = 30, guard_vector = 31;
  static constexpr int place = 0, array_list = 1, constants = 2, spills = 3, first_base = 4, spare = 16;

  using Vector = std::array<Word, 4>;
  struct alignas(16) Frame {
    std::array<Vector, 3> operands;
    Vector result, guards;
    std::array<double, 8> callers_vectors;  ///< The low halves of v8 to v15, which a function must keep.
    std::array<const void*, 3> addresses;
    std::array<std::intptr_t, 4> arguments;
    const void* return_address;
  };

  struct Address {
    int base;
    std::size_t offset;
  };

  /// An array whose address is in a register. One that moves has had the loop's place added.
  struct Base {
    Value array = 0;
    bool moves = false;
    bool operator==(const Base&) const = default;
  };

  void write_at(std::size_t position, Word instruction) {
    std::memcpy(bytes.data() + position, &instruction, sizeof(Word));
  }

  void write(Word instruction, int result = 0, int first = 0, int second = 0) {
    bytes.resize(bytes.size() + sizeof(Word));
    write_at(bytes.size() - sizeof(Word), arm::with_registers(instruction, result, first, second));
  }

  void set(int general, std::uint64_t number) {
    write(arm::movz(number & 0xFFFF), general);
    for (Word position = 1; position < 4; ++position) {
      const auto part = static_cast<Word>(number >> 16 * position & 0xFFFF);
      if (part != 0) write(arm::movk(part, position), general);
    }
  }

  void add(int result, const Address& sum) {
    if (sum.offset < 4096) return write(arm::add_number(static_cast<Word>(sum.offset)), result, sum.base);
    set(spare, sum.offset);
    write(arm::add_registers, result, sum.base, spare);
  }

  void access(const arm::Access& kind, int number, const Address& address) {
    const auto [base, offset] = address;
    if (offset % kind.bytes == 0 && offset / kind.bytes < 4096)
      return write(kind.scaled(static_cast<Word>(offset / kind.bytes)), number, base);
    if (offset < 256) return write(kind.unscaled(static_cast<Word>(offset)), number, base);
    set(spare, offset);
    write(kind.indexed(), number, base, spare);
  }

  /// For the instructions that take no offset.
  void access_exactly(Word instruction, int number, const Address& address) {
    if (address.offset != 0) add(spare, address);
    write(instruction, number, address.offset != 0 ? spare : address.base);
  }

  static Address in_frame(std::size_t offset) { return {arm::stack_pointer, offset}; }

  Address in_array(Value array, std::size_t offset, bool moves = true) {
    if (array == 0) return {place, offset};
    const Base wanted{array, moves && is_loop()};
    auto slot = static_cast<std::size_t>(std::ranges::find(bases_, wanted) - bases_.begin());
    const bool is_known = slot < bases_.size();
    if (!is_known) slot = next_base_++ % bases_.size();
    const int base = first_base + static_cast<int>(slot);
    if (!is_known) {
      bases_[slot] = wanted;
      access(arm::ldr_x, base, {array_list, std::size_t{8} * (array - 1)});
      if (wanted.moves) write(arm::add_registers, base, base, place);
    }
    return {base, offset};
  }

  Address home_address(Value value) {
    const Home home = home_of(value);
    if (home.area == Home::Area::array) return in_array(home.array, home.offset);
    return {home.area == Home::Area::constants ? constants : spills, home.offset};
  }

  void move_callers_vectors(Word (*pair)(int, Word)) {
    constexpr auto first = static_cast<Word>(offsetof(Frame, callers_vectors));
    for (int number = 8; number < 16; number += 2)
      write(pair(number + 1, first + 8 * static_cast<Word>(number - 8)), number);
  }

  void move_arguments(const arm::Access& kind) {
    for (int number = 0; number < 4; ++number)
      access(kind, number, in_frame(offsetof(Frame, arguments) + 8 * static_cast<std::size_t>(number)));
  }

  std::size_t begin_function() override {
    bases_.fill({});
    write(arm::subtract_number(sizeof(Frame)), arm::stack_pointer, arm::stack_pointer);
    move_callers_vectors(arm::stp_d);
    if (!code().callees.empty()) {
      move_arguments(arm::str_x);
      access(arm::str_x, arm::link_register, in_frame(offsetof(Frame, return_address)));
      for (std::size_t i = 0; i < 3; ++i) {
        add(spare, in_frame(sizeof(Vector) * i));
        access(arm::str_x, spare, in_frame(offsetof(Frame, addresses) + 8 * i));
      }
    }
    write(arm::eor, guard_vector, guard_vector, guard_vector);
    return bytes.size();
  }

  // A conditional jump reaches only 1 MiB.
  void end_loop(std::size_t top, std::uint32_t stride) override {
    add(place, {place, stride});
    write(arm::cbz(2), place);
    write(arm::jump(-static_cast<std::int64_t>((bytes.size() - top) / sizeof(Word))));
  }

  /// Returns what is in x0.
  void finish() {
    if (!code().callees.empty()) access(arm::ldr_x, arm::link_register, in_frame(offsetof(Frame, return_address)));
    move_callers_vectors(arm::ldp_d);
    add(arm::stack_pointer, in_frame(sizeof(Frame)));
    write(arm::ret);
  }

  void end_function() override {
    set(place, 0);
    finish();
  }

  void emit_guard(int number) override { write(arm::orr, guard_vector, guard_vector, number); }

  void emit_test_of_guards() override {
    write(arm::umaxv, spare_vector, guard_vector);
    write(arm::fmov_to_word, spare, spare_vector);
    const std::size_t jump = bytes.size();
    write(0);
    finish();
    write_at(jump, arm::with_registers(arm::cbz(static_cast<Word>((bytes.size() - jump) / sizeof(Word))), spare));
  }

  /// Touches no memory past the last word.
  void move_words(bool is_store, int number, const Address& address, std::size_t words) {
    if (words == 4) return access(is_store ? arm::str_q : arm::ldr_q, number, address);
    if (words == 1) return access(is_store ? arm::str_s : arm::ldr_s, number, address);
    access(is_store ? arm::str_d : arm::ldr_d, number, address);
    if (words == 3)
      access_exactly(is_store ? arm::st1_third_word : arm::ld1_third_word, number, {address.base, address.offset + 8});
  }

  void emit_load(int number, Value value) override {
    const Instruction& i = at(value);
    if (i.operation == Operation::load_one) {
      const Address one = in_array(i.operands[0], i.operands[1], false);
      return access_exactly(i.is_double ? arm::ld1r_doubles : arm::ld1r_words, number, one);
    }
    move_words(false, number, home_address(value), i.operation == Operation::load ? i.setting : 4);
  }

  void emit_spill(int number, Value value) override { access(arm::str_q, number, home_address(value)); }

  void emit_store(int number, const Instruction& store) override {
    move_words(true, number, in_array(store.operands[0], store.operands[1]), store.setting);
  }

  void emit_argument(std::size_t position, int number, const Instruction& /*call*/) override {
    access(arm::str_q, number, in_frame(sizeof(Vector) * position));
  }

  /// A narrow call computes one lane, and copies it to the other.
  void emit_call(const Instruction& i) override {
    bases_.fill({});
    const Address result = in_frame(offsetof(Frame, result));
    access(arm::str_q, guard_vector, in_frame(offsetof(Frame, guards)));
    add(0, in_frame(offsetof(Frame, addresses)));
    set(1, 0);
    add(2, result);
    set(3, i.is_wide ? 2 : 1);
    set(spare, reinterpret_cast<std::uintptr_t>(code().callees[i.setting]));
    write(arm::blr, 0, spare);
    move_arguments(arm::ldr_x);
    access(arm::ldr_q, guard_vector, in_frame(offsetof(Frame, guards)));
    if (i.is_wide) return access(arm::ldr_q, 0, result);
    access_exactly(arm::ld1r_doubles, 0, result);
  }

  /// For an instruction that writes over an operand: that operand's register if it may be lost, or else a copy.
  int register_to_overwrite(const Instruction& i, std::size_t operand) {
    const int own = register_holding(i.operands[operand]);
    if (ends_in_register(i, operand)) return own;
    const int copy = take_register();
    if (own < 0) {
      emit_load(copy, i.operands[operand]);
    } else {
      write(arm::orr, copy, own, own);
    }
    return copy;
  }

  int emit_multiply_add(const Instruction& i) {
    const Word size = i.is_double ? arm::on_doubles : 0;
    const int a = register_of(i.operands[0]);
    const int b = register_of(i.operands[1]);
    int target = 0;
    if (i.operation == Operation::multiply_subtract) {
      const int c = register_of(i.operands[2]);
      target = take_register();
      write(arm::fneg | size, target, c);
    } else {
      target = register_to_overwrite(i, 2);
    }
    write((i.operation == Operation::negated_multiply_add ? arm::fmls : arm::fmla) | size, target, a, b);
    return target;
  }

  /// Each of the three forms writes over another operand.
  int emit_select(const Instruction& i) {
    const int where_clear = register_of(i.operands[0]);
    const int where_set = register_of(i.operands[1]);
    const int mask = register_of(i.operands[2]);
    if (ends_in_register(i, 0)) {
      write(arm::bit, where_clear, where_set, mask);
      return where_clear;
    }
    if (ends_in_register(i, 1)) {
      write(arm::bif, where_set, where_clear, mask);
      return where_set;
    }
    const int target = register_to_overwrite(i, 2);
    write(arm::bsl, target, where_set, where_clear);
    return target;
  }

  static WordOrder order_for(const Instruction& i) {
    WordOrder order{};
    for (Word word = 0; word < 4; ++word) {
      const Word blended = word + 4 * (i.setting >> word & 1U);
      const Word shuffled = (i.setting >> 2 * word & 3U) + (word < 2 ? 0 : 4);
      order[word] = i.operation == Operation::blend ? blended : shuffled;
      if (i.operands[0] == i.operands[1]) order[word] %= 4;
    }
    return order;
  }

  /// Writes the one permutation that puts most words in place, and returns what it gives.
  WordOrder emit_nearest_permutation(int target, const std::array<int, 2>& sources, const WordOrder& wanted) {
    if (std::ranges::count(wanted, wanted[0]) == 4) {
      write(arm::dup_word(wanted[0] % 4), target, sources[wanted[0] / 4]);
      return wanted;
    }
    Permutation best{};
    int most_in_place = -1;
    for (const Permutation& permutation : arm_permutations) {
      for (Word choice = 0; choice < 4; ++choice) {
        const std::array operands{choice % 2, choice / 2};
        WordOrder gives{};
        int in_place = 0;
        for (std::size_t word = 0; word < 4; ++word) {
          gives[word] = permutation.gives[word] % 4 + 4 * operands[permutation.gives[word] / 4];
          in_place += gives[word] == wanted[word] ? 1 : 0;
        }
        if (in_place <= most_in_place) continue;
        most_in_place = in_place;
        best = {arm::with_registers(permutation.instruction, target, sources[operands[0]], sources[operands[1]]),
                gives};
      }
      if (most_in_place == 4) break;
    }
    write(best.instruction);
    return best.gives;
  }

  /// The words that are still out of place are then inserted, in pairs where they can be.
  int emit_rearrangement(const Instruction& i) {
    const std::array sources{register_of(i.operands[0]), register_of(i.operands[1])};
    const int target = take_register();
    const WordOrder wanted = order_for(i);
    const WordOrder given = emit_nearest_permutation(target, sources, wanted);
    for (Word word = 0; word < 4; ++word) {
      if (given[word] == wanted[word]) continue;
      const int source = sources[wanted[word] / 4];
      const bool starts_pair = word % 2 == 0 && wanted[word] % 2 == 0 && wanted[word + 1] == wanted[word] + 1;
      write(starts_pair ? arm::ins_double(word / 2, wanted[word] % 4 / 2) : arm::ins_word(word, wanted[word] % 4),
            target, source);
      if (starts_pair) ++word;
    }
    return target;
  }

  void emit_lanewise(const Instruction& i, int y, int a, int b) {
    const Word size = i.is_double ? arm::on_doubles : 0;
    switch (i.operation) {
      // clang-format off
      case Operation::add: return write(arm::fadd | size, y, a, b);
      case Operation::subtract: return write(arm::fsub | size, y, a, b);
      case Operation::multiply: return write(arm::fmul | size, y, a, b);
      case Operation::divide: return write(arm::fdiv | size, y, a, b);
      case Operation::minimum: return write(arm::fminnm | size, y, a, b);
      case Operation::maximum: return write(arm::fmaxnm | size, y, a, b);
      case Operation::root: return write(arm::fsqrt | size, y, a);
      case Operation::bit_and: return write(arm::bit_and, y, a, b);
      case Operation::bit_or: return write(arm::orr, y, a, b);
      case Operation::bit_xor: return write(arm::eor, y, a, b);
      case Operation::and_not: return write(arm::bic, y, b, a);
      case Operation::shift_left: return write(arm::shl(i.is_double, i.setting), y, a);
      case Operation::same_bits: return write(arm::cmeq | size, y, a, b);
      case Operation::equal: return write(arm::fcmeq | size, y, a, b);
      case Operation::less: return write(arm::fcmgt | size, y, b, a);
      case Operation::less_or_equal: return write(arm::fcmge | size, y, b, a);
      // clang-format on
      default:  // Unordered: not both are equal to themselves.
        if (a != b) write(arm::fcmeq | size, spare_vector, b, b);
        write(arm::fcmeq | size, y, a, a);
        if (a != b) write(arm::bit_and, y, y, spare_vector);
        return write(arm::mvn, y, y);
    }
  }

  // `Code` makes no operation between halves here, since no value has two.
  int emit_operation(const Instruction& i, Operands operands) override {
    if (i.operation == Operation::shuffle_in_halves || i.operation == Operation::blend) return emit_rearrangement(i);
    if (i.operation == Operation::select) return emit_select(i);
    if (operands.size() == 3) return emit_multiply_add(i);
    const int a = register_of(operands.front());
    const int b = register_of(operands.back());
    const int target = register_for_result(i, operands);
    emit_lanewise(i, target, a, b);
    return target;
  }

  std::array<Base, 12> bases_{};
  std::size_t next_base_ = 0;
};

}  // namespace

std::unique_ptr<Assembler> make_arm_assembler() { return std::make_unique<ArmAssembler>(); }

}  // namespace pullback::kernels
