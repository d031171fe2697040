// What an op is given to write its machine code with.
#pragma once

#include "core/node.hpp"
#include "kernels/codegen/code.hpp"

namespace pullback::detail {

/// Elements are always listed in row-major order.
class CodeWriter {
 public:
  CodeWriter(const CodeWriter&) = delete;
  CodeWriter& operator=(const CodeWriter&) = delete;

  /// The elements of an input, broadcast to `shape`.
  virtual kernels::Elements read(std::size_t input, const Shape& shape) = 0;
  /// Whether an input is the same in every run, so that its node has its elements now.
  virtual bool is_constant(std::size_t input) const = 0;

  /// Gives the result its elements.
  virtual void write(kernels::Elements elements) = 0;
  /// Gives one result of an update its elements.
  virtual void write_next_value(std::size_t result, kernels::Elements elements) = 0;

  kernels::Code code;
  std::size_t budget = 0;  ///< An op's kernel is quicker than this many instructions.

 protected:
  CodeWriter() = default;
  ~CodeWriter() = default;
};

/// Code has only these.
constexpr bool is_coded(DType dtype) { return dtype == f32 || dtype == f64; }

}  // namespace pullback::detail
