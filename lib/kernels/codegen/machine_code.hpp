// Turns `Code` into functions for x86-64 processors with AVX2, or for Arm with NEON.
#pragma once

#include <memory>

#include "kernels/codegen/code.hpp"

namespace pullback::kernels {

class Assembler;

/// The bytes in a vector of the kernels that are in use, if machine code can match their bits. Otherwise 0.
std::size_t matched_vector_bytes();

/// Functions that are written one by one, and then made executable together.
class MachineCode {
 public:
  MachineCode();
  MachineCode(const MachineCode&) = delete;
  MachineCode& operator=(const MachineCode&) = delete;
  ~MachineCode();

  /// Returns where the function starts. With a `stride`, it is a loop: each turn moves every load and store of adjacent
  /// elements on by that many bytes, and the code must use neither the arena nor any but `last_stores`.
  std::size_t add(const Code& code, std::uint32_t stride = 0);

  /// False if the system refuses executable memory. No page is ever both writable and executable.
  bool seal(const Code& code);

  /// `arrays` lists those from number 1 on. False if a guard failed, and then what it stored means nothing.
  bool run(std::size_t start, void* arena, void* const* arrays, void* spills) const {
    return call(start, reinterpret_cast<std::intptr_t>(arena), arrays, spills) == 0;
  }

  /// `arrays` has the ends of those that move, and `bytes` is a multiple of the stride. Returns how many bytes were
  /// left when a guard failed, or 0.
  std::int64_t run_loop(std::size_t start, std::int64_t bytes, void* const* arrays, void* spills) const {
    return -call(start, -bytes, arrays, spills);
  }

  /// The room that `run` needs for values that find no register.
  std::size_t spill_bytes() const { return spill_bytes_; }
  std::size_t bytes() const { return size_; }

 private:
  std::intptr_t call(std::size_t start, std::intptr_t first, void* const* arrays, void* spills) const {
#if defined(__x86_64__)
    using Function = std::intptr_t(__attribute__((sysv_abi))*)(std::intptr_t, void* const*, const void*, void*);
#else
    using Function = std::intptr_t (*)(std::intptr_t, void* const*, const void*, void*);
#endif
    return reinterpret_cast<Function>(memory_ + start)(first, arrays, memory_ + constants_, spills);
  }

  std::unique_ptr<Assembler> assembler_;
  std::byte* memory_ = nullptr;
  std::size_t size_ = 0, constants_ = 0, spill_bytes_ = 0;
};

}  // namespace pullback::kernels
