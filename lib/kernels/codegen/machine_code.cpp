// One pass gives out the registers. When none is free, it takes the one whose value is needed last.
#include "kernels/codegen/machine_code.hpp"

#include <sys/mman.h>

#include <cstring>

#include <utility>

#include "kernels/simd/simd_target.hpp"

#if defined(__x86_64__)
#include <xbyak/xbyak.h>
#endif

namespace pullback::kernels {

#if defined(__x86_64__)

std::size_t matched_vector_bytes() {
  const std::string_view target = target_name(choose_target());
  if (target == "AVX-512") return 64;
  return target == "AVX2" ? 32 : 0;
}

// The arguments are the arena or a loop's place in rdi, the list of arrays in rsi, the constants in rdx and the spills
// in rcx. A function returns 0, or rdi if a guard fails.
class MachineCode::Assembler : private Xbyak::CodeGenerator {
 public:
  Assembler() : CodeGenerator(sizeof(buffer_), &buffer_) {}

  /// Appends the function to `bytes`, and returns how many bytes it spills at most.
  std::size_t assemble(const Code& code, std::uint32_t stride) {
    code_ = &code;
    is_loop_ = stride != 0;
    schedule();
    holders_.fill(none);
    arrays_.fill(0);
    free_spills_.clear();
    spills_ = untested_guards_ = 0;
    if (!code.callees.empty()) open_frame();
    vxorps(xmm15, xmm15, xmm15);
    flush();
    const std::size_t top = bytes.size();
    for (now_ = 0; now_ + code.last_stores.size() < order_.size(); ++now_) emit(order_[now_]);
    flush();
    if (untested_guards_ > 0) test_guards();
    for (; now_ < order_.size(); ++now_) emit(order_[now_]);
    if (is_loop_) {
      Xbyak::CodeGenerator::add(rdi, stride);
      flush();
      // The top has left the buffer, so this jnz is written out.
      db(0x0F);
      db(0x85);
      dd(static_cast<std::uint32_t>(top - (bytes.size() + 6)));
    }
    xor_(eax, eax);
    finish();
    flush();
    return spill_size() * spills_;
  }

  std::vector<std::uint8_t> bytes;

 private:
  using Value = Code::Value;
  using Instruction = Code::Instruction;
  using Xmm = Xbyak::Xmm;
  using Operand = Xbyak::Operand;
  static constexpr Value none = Code::none;
  static constexpr int registers = 15;  // The last one gathers what the guards find.

  struct Place {
    std::uint32_t next_use = none;  ///< A position in `order_`.
    std::int8_t in_register = -1;
    Value spill = none;
    Value stored_by = none;  ///< A store of all of it, which saves a spill.
  };

  // What code that makes calls keeps on the stack. Its size leaves the stack aligned.
  struct Frame {
    std::array<Code::Words, 3> operands;
    Code::Words result, guards;
    std::array<const void*, 3> addresses;
    std::array<std::intptr_t, 4> arguments;
  };
  static_assert(sizeof(Frame) % 16 == 8);
  std::array<Xbyak::Reg64, 4> arguments() const { return {rdi, rsi, rdx, rcx}; }

  void open_frame() {
    sub(rsp, sizeof(Frame));
    for (std::size_t i = 0; i < 4; ++i) mov(ptr[rsp + offsetof(Frame, arguments) + 8 * i], arguments()[i]);
    for (std::size_t i = 0; i < 3; ++i) {
      lea(rax, ptr[rsp + sizeof(Code::Words) * i]);
      mov(ptr[rsp + offsetof(Frame, addresses) + 8 * i], rax);
    }
  }

  void finish() {
    if (!code_->callees.empty()) Xbyak::CodeGenerator::add(rsp, sizeof(Frame));
    vzeroupper();
    ret();
  }

  void test_guards() {
    Xbyak::Label guards_hold;
    vptest(ymm15, ymm15);
    jz(guards_hold);
    mov(rax, rdi);
    finish();
    L(guards_hold);
    untested_guards_ = 0;
  }

  void flush() {
    bytes.insert(bytes.end(), getCode(), getCurr());
    setSize(0);
  }

  const Instruction& at(Value value) const { return code_->instructions[value]; }
  static bool is_in_memory(const Instruction& i) { return i.operation <= Operation::load_one; }
  static std::span<const Value> operands_of(const Instruction& i) {
    if (is_in_memory(i)) return {};
    if (i.operation == Operation::store) return std::span(i.operands).last(1);
    return {i.operands.begin(), std::ranges::find(i.operands, none)};
  }

  /// Orders what is needed, with each store and guard just after its value, and finds every operand's next use.
  void schedule() {
    const std::size_t count = code_->instructions.size();
    std::vector<Value>& effects = after_;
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

  static Xmm vector(int number, bool is_wide) {
    return is_wide ? Xmm(number, Operand::YMM, 256) : Xmm(number, Operand::XMM, 128);
  }

  Xbyak::Address address(Value array, std::uint32_t offset, bool moves = true) {
    if (array == 0) return ptr[rdi + offset];
    const std::array bases{rax, r8, r9, r10, r11};
    auto slot = static_cast<std::size_t>(std::ranges::find(arrays_, array) - arrays_.begin());
    if (slot == arrays_.size()) {
      slot = next_base_++ % arrays_.size();
      arrays_[slot] = array;
      mov(bases[slot], ptr[rsi + std::size_t{8} * (array - 1)]);
    }
    return is_loop_ && moves ? ptr[bases[slot] + rdi + offset] : ptr[bases[slot] + offset];
  }

  Xbyak::Address spill_address(Value spill) { return ptr[rcx + spill_size() * spill]; }
  std::size_t spill_size() const { return sizeof(Code::Words) / (code_->is_narrow ? 2 : 1); }

  /// Where the whole of a value lies that is in no register.
  Xbyak::Address home_of(Value value) {
    const Instruction& i = at(places_[value].stored_by != none ? places_[value].stored_by : value);
    if (i.operation == Operation::constant) return ptr[rdx + std::size_t{32} * i.operands[0]];
    const bool is_in_array = i.operation == Operation::store || is_in_memory(i);
    return is_in_array ? address(i.operands[0], i.operands[1]) : spill_address(places_[value].spill);
  }

  static bool is_whole(const Instruction& i) { return i.setting == (i.is_wide ? 8 : 4); }

  int take_register() {
    int chosen = -1;
    std::uint64_t furthest = 0;
    for (int number = 0; number < registers; ++number) {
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

  void evict(int number) {
    const Value value = std::exchange(holders_.data()[number], none);
    if (needs_spill(value)) {
      if (free_spills_.empty()) free_spills_.push_back(spills_++);
      places_[value].spill = free_spills_.back();
      free_spills_.pop_back();
      vmovups(home_of(value), vector(number, at(value).is_wide));
    }
    places_[value].in_register = -1;
  }

  int pin(int number) {
    pinned_ |= 1U << number;
    return number;
  }
  bool needs_spill(Value value) const {
    return !is_in_memory(at(value)) && places_[value].spill == none && places_[value].stored_by == none;
  }

  /// Never reads past the last word.
  void load_words(int number, Value array, std::uint32_t offset, std::size_t words) {
    const Xmm low = vector(number, false);
    if (words % 4 == 0) return vmovups(vector(number, words == 8), address(array, offset));
    if (words < 4) {
      vmovq(low, address(array, offset));
      if (words == 3) vinsertps(low, low, address(array, offset + 8), 0x20);
      return;
    }
    const int upper = take_register();
    words == 5 ? vmovss(vector(upper, false), address(array, offset + 16))
               : load_words(upper, array, offset + 16, words - 4);
    vmovups(low, address(array, offset));
    vinsertf128(Xbyak::Ymm(number), Xbyak::Ymm(number), vector(upper, false), 1);
  }

  void store_words(int number, Value array, std::uint32_t offset, std::size_t words) {
    const Xmm low = vector(number, false);
    if (words % 4 == 0) return vmovups(address(array, offset), vector(number, words == 8));
    if (words < 4) {
      words == 1 ? vmovss(address(array, offset), low) : vmovq(address(array, offset), low);
      if (words == 3) vextractps(address(array, offset + 8), low, 2);
      return;
    }
    vmovups(address(array, offset), low);
    const int upper = take_register();
    vextractf128(vector(upper, false), Xbyak::Ymm(number), 1);
    store_words(upper, array, offset + 16, words - 4);
  }

  void load_into(int number, Value value) {
    const Instruction& i = at(value);
    const Xmm target = vector(number, i.is_wide);
    if (i.operation == Operation::load) return load_words(number, i.operands[0], i.operands[1], i.setting);
    if (i.operation != Operation::load_one) return vmovups(target, home_of(value));
    const Xbyak::Address one = address(i.operands[0], i.operands[1], false);
    if (!i.is_double) return vbroadcastss(target, one);
    i.is_wide ? vbroadcastsd(Xbyak::Ymm(number), one) : vmovddup(target, one);
  }

  int register_of(Value value) {
    if (places_[value].in_register < 0) {
      const int number = take_register();
      load_into(number, value);
      hold(number, value);
    }
    return places_[value].in_register;
  }

  void hold(int number, Value value) {
    holders_.data()[number] = value;
    places_[value].in_register = static_cast<std::int8_t>(number);
  }

  /// Whether an instruction of this width can read it straight from memory.
  bool is_read_in_place(Value value, bool is_wide) const {
    const Instruction& i = at(value);
    return places_[value].in_register < 0 && i.is_wide >= is_wide && i.operation != Operation::load_one &&
           (i.operation != Operation::load || is_whole(i));
  }

  /// Notes the operands' next uses, and frees the places of those that have none.
  void pass(std::span<const Value> operands) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      Place& place = places_[operands[i]];
      place.next_use = later_uses_[now_][i];
      if (place.next_use != none) continue;
      if (place.in_register >= 0) holders_.data()[std::exchange(place.in_register, -1)] = none;
      if (place.spill != none) free_spills_.push_back(std::exchange(place.spill, none));
    }
  }

  bool ends_in_register(const Instruction& i, std::size_t operand) const {
    return later_uses_[now_][operand] == none && places_[i.operands[operand]].in_register >= 0;
  }

  /// Calls `body` with a value as a register or as an address.
  template <class Emit>
  void with_operand(Value value, bool is_wide, Emit body) {
    const std::int8_t number = places_[value].in_register;
    number < 0 ? body(home_of(value)) : body(vector(number, is_wide));
  }

  using Form = void (CodeGenerator::*)(const Xmm&, const Xmm&, const Operand&);

  // The result takes the register of one operand.
  int emit_multiply_add(const Instruction& i) {
    using G = CodeGenerator;
    static constexpr std::array<Form, 12> forms{&G::vfmadd231ps,  &G::vfmadd231pd,  &G::vfmadd213ps,  &G::vfmadd213pd,
                                                &G::vfnmadd231ps, &G::vfnmadd231pd, &G::vfnmadd213ps, &G::vfnmadd213pd,
                                                &G::vfmsub231ps,  &G::vfmsub231pd,  &G::vfmsub213ps,  &G::vfmsub213pd};
    // The result goes over an operand that is not needed afterwards, and best over the addend.
    std::size_t taken = 2;
    if (!ends_in_register(i, 2) && ends_in_register(i, 1)) taken = 1;
    if (!ends_in_register(i, 2) && ends_in_register(i, 0)) taken = 0;
    Value second = i.operands[taken == 0 ? 1 : 0], third = i.operands[taken == 2 ? 1 : 2];
    if (taken == 2 && is_read_in_place(second, i.is_wide)) std::swap(second, third);
    const int factor = register_of(second);
    if (!is_read_in_place(third, i.is_wide)) register_of(third);
    const Value first = i.operands[taken];
    const bool reuses = ends_in_register(i, taken);
    const int target = reuses ? places_[first].in_register : take_register();
    if (!reuses) {
      places_[first].in_register < 0
          ? load_into(target, first)
          : vmovaps(vector(target, i.is_wide), vector(places_[first].in_register, i.is_wide));
    }
    const std::size_t kind = static_cast<std::size_t>(i.operation) - static_cast<std::size_t>(Operation::multiply_add);
    with_operand(third, i.is_wide, [&](const Operand& last) {
      (this->*forms[4 * kind + (taken == 2 ? 0 : 2) + (i.is_double ? 1 : 0)])(vector(target, i.is_wide),
                                                                              vector(factor, i.is_wide), last);
    });
    return target;
  }

  static bool is_insertion(const Instruction& i) { return i.operation == Operation::pick_halves && i.setting == 0x20; }

  void emit_lanewise(const Instruction& i, const Xmm& y, const Xmm& a, const Operand& b, const Xmm& c) {
    const bool d = i.is_double;
    const auto compare = [&](std::uint8_t predicate) { d ? vcmppd(y, a, b, predicate) : vcmpps(y, a, b, predicate); };
    const Xbyak::Ymm whole_y(y.getIdx()), whole_a(a.getIdx());
    switch (i.operation) {
      // clang-format off
      case Operation::pick_halves:
        if (!i.is_wide) return vextractf128(y, whole_a, 1);
        return is_insertion(i) ? vinsertf128(whole_y, whole_a, b, 1) : vperm2f128(whole_y, whole_a, b, i.setting);
      case Operation::shuffle_in_halves: return vshufps(y, a, b, i.setting);
      case Operation::permute: return vpermps(whole_y, whole_a, b);
      case Operation::blend: return vblendps(y, a, b, i.setting);
      case Operation::add: return d ? vaddpd(y, a, b) : vaddps(y, a, b);
      case Operation::subtract: return d ? vsubpd(y, a, b) : vsubps(y, a, b);
      case Operation::multiply: return d ? vmulpd(y, a, b) : vmulps(y, a, b);
      case Operation::divide: return d ? vdivpd(y, a, b) : vdivps(y, a, b);
      case Operation::minimum: return d ? vminpd(y, a, b) : vminps(y, a, b);
      case Operation::maximum: return d ? vmaxpd(y, a, b) : vmaxps(y, a, b);
      case Operation::root: return d ? vsqrtpd(y, a) : vsqrtps(y, a);
      case Operation::bit_and: return vandps(y, a, b);
      case Operation::bit_or: return vorps(y, a, b);
      case Operation::bit_xor: return vxorps(y, a, b);
      case Operation::and_not: return vandnps(y, a, b);
      case Operation::shift_left: return d ? vpsllq(y, a, i.setting) : vpslld(y, a, i.setting);
      case Operation::same_bits: return d ? vpcmpeqq(y, a, b) : vpcmpeqd(y, a, b);
      case Operation::equal: return compare(0x00);
      case Operation::less: return compare(0x11);
      case Operation::less_or_equal: return compare(0x12);
      case Operation::unordered: return compare(0x03);
      default: return d ? vblendvpd(y, a, b, c) : vblendvps(y, a, b, c);
        // clang-format on
    }
  }

  /// Only the second operand may be in memory.
  int emit_plain(const Instruction& i, std::span<const Value> operands) {
    Value first = operands[0], second = operands[operands.size() > 1 ? 1 : 0];
    const bool commutes = i.operation == Operation::add || i.operation == Operation::multiply;
    if (commutes && is_read_in_place(first, i.is_wide)) std::swap(first, second);
    const int a = register_of(first), c = operands.size() > 2 ? register_of(operands[2]) : a;
    const bool reads_wide = i.is_wide && !is_insertion(i);
    if (!is_read_in_place(second, reads_wide)) register_of(second);
    int target = -1;
    for (std::size_t k = 0; k < operands.size(); ++k)
      target = ends_in_register(i, k) ? places_[operands[k]].in_register : target;
    if (target < 0) target = take_register();
    with_operand(second, reads_wide, [&](const Operand& b) {
      emit_lanewise(i, vector(target, i.is_wide), vector(a, i.is_wide), b, vector(c, i.is_wide));
    });
    return target;
  }

  /// No register outlives a call. A narrow one computes one lane, and copies it to the other.
  void emit_call(const Instruction& i, std::span<const Value> operands) {
    for (std::size_t k = 0; k < operands.size(); ++k)
      vmovups(ptr[rsp + sizeof(Code::Words) * k], vector(register_of(operands[k]), i.is_wide));
    pass(operands);
    for (int number = 0; number < registers; ++number) {
      if (holders_.data()[number] != none) evict(number);
    }
    arrays_.fill(0);
    const Xmm guards = vector(registers, !code_->is_narrow);
    vmovups(ptr[rsp + offsetof(Frame, guards)], guards);
    lea(rdi, ptr[rsp + offsetof(Frame, addresses)]);
    xor_(esi, esi);
    lea(rdx, ptr[rsp + offsetof(Frame, result)]);
    mov(ecx, i.is_wide ? 4 : 1);
    mov(rax, reinterpret_cast<std::uintptr_t>(code_->callees[i.setting]));
    vzeroupper();
    call(rax);
    for (std::size_t k = 0; k < 4; ++k) mov(arguments()[k], ptr[rsp + offsetof(Frame, arguments) + 8 * k]);
    vmovups(guards, ptr[rsp + offsetof(Frame, guards)]);
    const Xbyak::Address result = ptr[rsp + offsetof(Frame, result)];
    i.is_wide ? vmovups(ymm0, result) : vmovddup(xmm0, result);
  }

  void emit(Value value) {
    const Instruction& i = at(value);
    const std::span operands = operands_of(i);
    if (getSize() > sizeof(buffer_) / 2) flush();
    pinned_ = 0;
    for (const Value operand : operands) {
      if (places_[operand].in_register >= 0) pin(places_[operand].in_register);
    }
    if (i.operation == Operation::call) {
      emit_call(i, operands);
      hold(0, value);
      return;
    }
    int target = -1;
    if (i.operation == Operation::store) {
      store_words(register_of(operands[0]), i.operands[0], i.operands[1], i.setting);
      if (is_whole(i) && i.is_wide == at(operands[0]).is_wide && needs_spill(operands[0]))
        places_[operands[0]].stored_by = value;
    } else if (i.operation == Operation::refuse_any) {
      vorps(ymm15, ymm15, vector(register_of(operands[0]), true));
      if (++untested_guards_ == 128) test_guards();  // So that long code does not run on in vain.
    } else if (i.operation >= Operation::multiply_add && i.operation <= Operation::multiply_subtract) {
      target = emit_multiply_add(i);
    } else {
      target = emit_plain(i, operands);
    }
    pass(operands);
    if (target >= 0) hold(target, value);
  }

  std::array<std::uint8_t, 4096> buffer_;
  const Code* code_ = nullptr;
  bool is_loop_ = false;
  std::vector<Value> order_, after_, free_spills_;
  std::vector<std::array<std::uint32_t, 3>> later_uses_;
  std::vector<Place> places_;
  std::array<Value, registers> holders_{};
  std::array<Value, 5> arrays_{};  // Those whose addresses are in registers.
  std::uint32_t now_ = 0, spills_ = 0, next_base_ = 0, pinned_ = 0, untested_guards_ = 0;
};

#else

std::size_t matched_vector_bytes() { return 0; }

class MachineCode::Assembler {
 public:
  static std::size_t assemble(const Code& /*code*/, std::uint32_t /*stride*/) { return 0; }
  std::vector<std::uint8_t> bytes;
};

#endif

MachineCode::MachineCode() : assembler_(std::make_unique<Assembler>()) {}

MachineCode::~MachineCode() {
  if (memory_ != nullptr) munmap(memory_, size_);
}

std::size_t MachineCode::add(const Code& code, std::uint32_t stride) {
  std::vector<std::uint8_t>& bytes = assembler_->bytes;
  // Clang's sanitizer reads the first bytes of a function, or those before it.
  bytes.resize(bytes.size() / 16 * 16 + 32, 0xCC);
  const std::size_t start = bytes.size();
  spill_bytes_ = std::max(spill_bytes_, assembler_->assemble(code, stride));
  return start;
}

bool MachineCode::seal(const Code& code) {
  const std::unique_ptr<Assembler> assembler = std::move(assembler_);
  constants_ = (assembler->bytes.size() / 64 + 1) * 64;
  size_ = constants_ + code.constants.size() * sizeof(Code::Words);
  void* const memory = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (memory == MAP_FAILED) return false;

  memory_ = static_cast<std::byte*>(memory);
  std::ranges::copy(std::as_bytes(std::span(assembler->bytes)), memory_);
  std::ranges::copy(std::as_bytes(std::span(code.constants)), memory_ + constants_);
  return mprotect(memory_, size_, PROT_READ | PROT_EXEC) == 0;
}

}  // namespace pullback::kernels
