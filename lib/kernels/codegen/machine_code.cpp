#include "kernels/codegen/machine_code.hpp"

#include <utility>

#include "base/system.hpp"
#include "kernels/codegen/assembler.hpp"
#include "kernels/simd/simd_target.hpp"

namespace pullback::kernels {

std::size_t matched_vector_bytes() {
  const std::string_view target = target_name(choose_target());
  if (target == "AVX-512") return 64;
  if (target == "AVX2") return 32;
  return target == "NEON" ? 16 : 0;
}

#if defined(__x86_64__)
MachineCode::MachineCode() : assembler_(make_x86_assembler()) {}
#else
MachineCode::MachineCode() : assembler_(make_arm_assembler()) {}
#endif

MachineCode::~MachineCode() {
  if (memory_ != nullptr) os::unmap_pages(memory_, size_);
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
  memory_ = static_cast<std::byte*>(os::map_code_pages(size_));
  if (memory_ == nullptr) return false;
  std::ranges::copy(std::as_bytes(std::span(assembler->bytes)), memory_);
  std::ranges::copy(std::as_bytes(std::span(code.constants)), memory_ + constants_);
  return os::make_executable(memory_, size_);
}

}  // namespace pullback::kernels
