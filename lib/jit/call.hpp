// A replayed call as one op, so that its result can be differentiated.
#pragma once

#include "jit/trace_cache.hpp"

namespace pullback::detail {

/// Its inputs are the leaves of the program that the result needs, but for constants that are not tracked.
struct CallOp : Op {
  CallOp(std::shared_ptr<const Executable> traced, Id output, const JitOptions& options);

  std::shared_ptr<const Executable> executable;
  Id result;
  std::vector<Id> leaves;
  std::vector<std::uint32_t> detached_inputs;  ///< They are tracked, but no gradient reaches them.
  mutable TraceCache backward;
};

/// The values that a backward pass from `output` would reach, with itself.
std::vector<bool> differentiated_under(const Program& program, Id output);

}  // namespace pullback::detail
