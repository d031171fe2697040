// The encodings of the 64-bit Arm instructions that generated code uses. Each is one word, into which the numbers of
// its registers go: the result's from bit 0, the first operand's from bit 5, and the second's from bit 16.
#pragma once

#include <cstdint>

namespace pullback::kernels::arm {

using Word = std::uint32_t;

constexpr Word with_registers(Word instruction, int result, int first = 0, int second = 0) {
  return instruction | static_cast<Word>(result | first << 5 | second << 16);
}

// On four lanes of 32 bits. With `on_doubles` set, they work on two of 64.
inline constexpr Word on_doubles = 1U << 22;
inline constexpr Word fadd = 0x4E20D400, fsub = 0x4EA0D400, fmul = 0x6E20DC00, fdiv = 0x6E20FC00;
inline constexpr Word fminnm = 0x4EA0C400, fmaxnm = 0x4E20C400, fsqrt = 0x6EA1F800, fneg = 0x6EA0F800;
inline constexpr Word fmla = 0x4E20CC00, fmls = 0x4EA0CC00;
inline constexpr Word cmeq = 0x6EA08C00, fcmeq = 0x4E20E400, fcmge = 0x6E20E400, fcmgt = 0x6EA0E400;
inline constexpr Word zip1 = 0x4E803800, zip2 = 0x4E807800, uzp1 = 0x4E801800, uzp2 = 0x4E805800;
inline constexpr Word trn1 = 0x4E802800, trn2 = 0x4E806800;

// On all 128 bits.
inline constexpr Word bit_and = 0x4E201C00, bic = 0x4E601C00, orr = 0x4EA01C00, eor = 0x6E201C00, mvn = 0x6E205800;
inline constexpr Word bsl = 0x6E601C00, bit = 0x6EA01C00, bif = 0x6EE01C00;

constexpr Word shl(bool is_double, Word places) { return 0x4F005400 | ((is_double ? 64 : 32) + places) << 16; }
/// The four words from that one on, of the first operand followed by the second.
constexpr Word ext(Word word) { return 0x6E000000 | 4 * word << 11; }
constexpr Word dup_word(Word word) { return 0x4E000400 | (word << 3 | 4) << 16; }
constexpr Word ins_word(Word to, Word from) { return 0x6E000400 | (to << 3 | 4) << 16 | from << 13; }
constexpr Word ins_double(Word to, Word from) { return 0x6E000400 | (to << 4 | 8) << 16 | from << 14; }
inline constexpr Word umaxv = 0x6EB0A800;         ///< The largest of the four words.
inline constexpr Word fmov_to_word = 0x1E260000;  ///< From word 0 to a general register.

/// A load or a store at a register plus an offset.
struct Access {
  Word instruction;
  Word bytes;

  /// The offset counts steps of `bytes`, and is below 4,096.
  constexpr Word scaled(Word steps) const { return instruction | steps << 10; }
  /// The offset is below 256.
  constexpr Word unscaled(Word offset) const { return (instruction & ~(1U << 24)) | offset << 12; }
  /// The offset is the second operand.
  constexpr Word indexed() const { return (instruction & ~(1U << 24)) | 0x00206800; }
};
inline constexpr Access ldr_q{0x3DC00000, 16}, ldr_d{0xFD400000, 8}, ldr_s{0xBD400000, 4}, ldr_x{0xF9400000, 8};
inline constexpr Access str_q{0x3D800000, 16}, str_d{0xFD000000, 8}, str_s{0xBD000000, 4}, str_x{0xF9000000, 8};

// These take no offset.
inline constexpr Word ld1r_words = 0x4D40C800, ld1r_doubles = 0x4D40CC00;
inline constexpr Word ld1_third_word = 0x4D408000, st1_third_word = 0x4D008000;

/// Of two vector registers' low halves, at the stack pointer plus an offset below 512.
constexpr Word stp_d(int second, Word offset) {
  return 0x6D0003E0 | static_cast<Word>(second) << 10 | offset / 8 << 15;
}
constexpr Word ldp_d(int second, Word offset) { return stp_d(second, offset) | 1U << 22; }

// On general registers. Numbers are below 4,096, and parts are of 16 bits.
inline constexpr int stack_pointer = 31, link_register = 30;
inline constexpr Word add_registers = 0x8B000000, blr = 0xD63F0000, ret = 0xD65F03C0;
constexpr Word add_number(Word number) { return 0x91000000 | number << 10; }
constexpr Word subtract_number(Word number) { return 0xD1000000 | number << 10; }
constexpr Word movz(Word part) { return 0xD2800000 | part << 5; }
constexpr Word movk(Word part, Word position) { return 0xF2800000 | position << 21 | part << 5; }

// Jumps, by a count of instructions. That of `cbz` is forwards.
constexpr Word cbz(Word distance) { return 0xB4000000 | distance << 5; }
constexpr Word jump(std::int64_t distance) { return 0x14000000 | (static_cast<Word>(distance) & 0x3FFFFFF); }

}  // namespace pullback::kernels::arm
