// The op behind `cond`. Its inputs are a flag and then the arguments that its two subprograms share.
#pragma once

#include "program/subprogram.hpp"

namespace pullback::detail {

/// The op's attributes.
struct Branch {
  const Subprogram* if_true;
  const Subprogram* if_false;
};

bool is_branch(const Node& node);

/// The flag is a boolean of rank 0, and the subprograms give the same types.
Tensors apply_branch(const Tensor& flag, const Subprogram& if_true, const Subprogram& if_false,
                     const Tensors& arguments);

}  // namespace pullback::detail
