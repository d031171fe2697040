// Machine code for x86-64 with AVX2, through Xbyak.
//
// The code follows System V's convention on every system, so its arguments are in rdi, rsi, rdx and rcx.
#if defined(__x86_64__)

#include <xbyak/xbyak.h>

#include <utility>

#include "kernels/codegen/assembler.hpp"

namespace pullback::kernels {
namespace {

/// A loop has the system's own convention, which the compiler knows.
[[gnu::sysv_abi]] void call_loop(const void* const* operands, unsigned uniform, void* result, std::int64_t count,
                                 Loop loop) {
  loop(operands, uniform, result, count);
}

class X86Assembler final : public Assembler, private Xbyak::CodeGenerator {
 public:
  X86Assembler() : Assembler(guard_register), CodeGenerator(sizeof(buffer_), &buffer_) {}

 private:
  using Xmm = Xbyak::Xmm;
  using Operand = Xbyak::Operand;
  static constexpr int guard_register = 15;  // It gathers what the guards find.

  // What code that makes calls keeps on the stack. Its size leaves the stack aligned.
  struct Frame {
    std::array<Code::Words, 3> operands;
    Code::Words result, guards;
    std::array<const void*, 3> addresses;
    std::array<std::intptr_t, 4> arguments;
  };
  static_assert(sizeof(Frame) % 16 == 8);
  std::array<Xbyak::Reg64, 4> arguments() const { return {rdi, rsi, rdx, rcx}; }

  std::size_t begin_function() override {
    arrays_.fill(0);
    if (!code().callees.empty()) open_frame();
    vxorps(xmm15, xmm15, xmm15);
    flush();
    return bytes.size();
  }

  void end_loop(std::size_t top, std::uint32_t stride) override {
    add(rdi, stride);
    flush();
    // The top has left the buffer, so this jnz is written out.
    db(0x0F);
    db(0x85);
    dd(static_cast<std::uint32_t>(top - (bytes.size() + 6)));
  }

  void end_function() override {
    xor_(eax, eax);
    finish();
    flush();
  }

  void open_frame() {
    sub(rsp, sizeof(Frame));
    for (std::size_t i = 0; i < 4; ++i) mov(ptr[rsp + offsetof(Frame, arguments) + 8 * i], arguments()[i]);
    for (std::size_t i = 0; i < 3; ++i) {
      lea(rax, ptr[rsp + sizeof(Code::Words) * i]);
      mov(ptr[rsp + offsetof(Frame, addresses) + 8 * i], rax);
    }
  }

  void finish() {
    if (!code().callees.empty()) add(rsp, sizeof(Frame));
    vzeroupper();
    ret();
  }

  void emit_guard(int number) override {
    make_room();
    vorps(ymm15, ymm15, vector(number, true));
  }

  void emit_test_of_guards() override {
    Xbyak::Label guards_hold;
    vptest(ymm15, ymm15);
    jz(guards_hold);
    mov(rax, rdi);
    finish();
    L(guards_hold);
  }

  void flush() {
    bytes.insert(bytes.end(), getCode(), getCurr());
    setSize(0);
  }

  /// Before each instruction of the `Code`, none of which takes half of the buffer.
  void make_room() {
    if (getSize() > sizeof(buffer_) / 2) flush();
  }

  static Xmm vector(int number, bool is_wide) {
    return is_wide ? Xmm(number, Operand::YMM, 256) : Xmm(number, Operand::XMM, 128);
  }

  Xbyak::Address address(Value array, std::size_t offset, bool moves = true) {
    if (array == 0) return ptr[rdi + offset];
    const std::array bases{rax, r8, r9, r10, r11};
    auto slot = static_cast<std::size_t>(std::ranges::find(arrays_, array) - arrays_.begin());
    if (slot == arrays_.size()) {
      slot = next_base_++ % arrays_.size();
      arrays_[slot] = array;
      mov(bases[slot], ptr[rsi + std::size_t{8} * (array - 1)]);
    }
    return is_loop() && moves ? ptr[bases[slot] + rdi + offset] : ptr[bases[slot] + offset];
  }

  Xbyak::Address home_address(Value value) {
    const Home home = home_of(value);
    if (home.area == Home::Area::array) return address(home.array, home.offset);
    return ptr[(home.area == Home::Area::constants ? rdx : rcx) + home.offset];
  }

  void emit_spill(int number, Value value) override { vmovups(home_address(value), vector(number, at(value).is_wide)); }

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
    if (words == 5) {
      vmovss(vector(upper, false), address(array, offset + 16));
    } else {
      load_words(upper, array, offset + 16, words - 4);
    }
    vmovups(low, address(array, offset));
    vinsertf128(Xbyak::Ymm(number), Xbyak::Ymm(number), vector(upper, false), 1);
  }

  void store_words(int number, Value array, std::uint32_t offset, std::size_t words) {
    const Xmm low = vector(number, false);
    if (words % 4 == 0) return vmovups(address(array, offset), vector(number, words == 8));
    if (words < 4) {
      if (words == 1) {
        vmovss(address(array, offset), low);
      } else {
        vmovq(address(array, offset), low);
      }
      if (words == 3) vextractps(address(array, offset + 8), low, 2);
      return;
    }
    vmovups(address(array, offset), low);
    const int upper = take_register();
    vextractf128(vector(upper, false), Xbyak::Ymm(number), 1);
    store_words(upper, array, offset + 16, words - 4);
  }

  void emit_store(int number, const Instruction& store) override {
    make_room();
    store_words(number, store.operands[0], store.operands[1], store.setting);
  }

  void emit_load(int number, Value value) override {
    const Instruction& i = at(value);
    const Xmm target = vector(number, i.is_wide);
    if (i.operation == Operation::load) return load_words(number, i.operands[0], i.operands[1], i.setting);
    if (i.operation != Operation::load_one) return vmovups(target, home_address(value));
    const Xbyak::Address one = address(i.operands[0], i.operands[1], false);
    if (!i.is_double) return vbroadcastss(target, one);
    if (i.is_wide) {
      vbroadcastsd(Xbyak::Ymm(number), one);
    } else {
      vmovddup(target, one);
    }
  }

  /// Whether an instruction of this width can read it straight from memory.
  bool is_read_in_place(Value value, bool is_wide) const {
    const Instruction& i = at(value);
    return register_holding(value) < 0 && i.is_wide >= is_wide && i.operation != Operation::load_one &&
           (i.operation != Operation::load || is_whole(i));
  }

  /// Calls `body` with a value as a register or as an address.
  template <class Emit>
  void with_operand(Value value, bool is_wide, Emit body) {
    const int number = register_holding(value);
    if (number < 0) {
      body(home_address(value));
    } else {
      body(vector(number, is_wide));
    }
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
    const int target = reuses ? register_holding(first) : take_register();
    if (!reuses) {
      if (register_holding(first) < 0) {
        emit_load(target, first);
      } else {
        vmovaps(vector(target, i.is_wide), vector(register_holding(first), i.is_wide));
      }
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
    const auto compare = [&](std::uint8_t predicate) {
      if (d) {
        vcmppd(y, a, b, predicate);
      } else {
        vcmpps(y, a, b, predicate);
      }
    };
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
  int emit_plain(const Instruction& i, Operands operands) {
    Value first = operands[0], second = operands[operands.size() > 1 ? 1 : 0];
    const bool commutes = i.operation == Operation::add || i.operation == Operation::multiply;
    if (commutes && is_read_in_place(first, i.is_wide)) std::swap(first, second);
    const int a = register_of(first), c = operands.size() > 2 ? register_of(operands[2]) : a;
    const bool reads_wide = i.is_wide && !is_insertion(i);
    if (!is_read_in_place(second, reads_wide)) register_of(second);
    const int target = register_for_result(i, operands);
    with_operand(second, reads_wide, [&](const Operand& b) {
      emit_lanewise(i, vector(target, i.is_wide), vector(a, i.is_wide), b, vector(c, i.is_wide));
    });
    return target;
  }

  int emit_operation(const Instruction& i, Operands operands) override {
    make_room();
    const bool is_fused = i.operation >= Operation::multiply_add && i.operation <= Operation::multiply_subtract;
    return is_fused ? emit_multiply_add(i) : emit_plain(i, operands);
  }

  void emit_argument(std::size_t position, int number, const Instruction& i) override {
    make_room();
    vmovups(ptr[rsp + sizeof(Code::Words) * position], vector(number, i.is_wide));
  }

  /// A narrow call computes one lane, and copies it to the other.
  void emit_call(const Instruction& i) override {
    arrays_.fill(0);
    const Xmm guards = vector(guard_register, !code().is_narrow);
    vmovups(ptr[rsp + offsetof(Frame, guards)], guards);
    lea(rdi, ptr[rsp + offsetof(Frame, addresses)]);
    xor_(esi, esi);
    lea(rdx, ptr[rsp + offsetof(Frame, result)]);
    mov(ecx, i.is_wide ? 4 : 1);
    mov(r8, reinterpret_cast<std::uintptr_t>(code().callees[i.setting]));
    mov(rax, reinterpret_cast<std::uintptr_t>(&call_loop));
    vzeroupper();
    CodeGenerator::call(rax);
    for (std::size_t k = 0; k < 4; ++k) mov(arguments()[k], ptr[rsp + offsetof(Frame, arguments) + 8 * k]);
    vmovups(guards, ptr[rsp + offsetof(Frame, guards)]);
    const Xbyak::Address result = ptr[rsp + offsetof(Frame, result)];
    if (i.is_wide) {
      vmovups(ymm0, result);
    } else {
      vmovddup(xmm0, result);
    }
  }

  std::array<std::uint8_t, 4096> buffer_;
  std::array<Value, 5> arrays_{};  // Those whose addresses are in registers.
  std::uint32_t next_base_ = 0;
};

}  // namespace

std::unique_ptr<Assembler> make_x86_assembler() { return std::make_unique<X86Assembler>(); }

}  // namespace pullback::kernels

#endif
