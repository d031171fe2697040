// cuDNN's fused attention, which XLA's CUDA plugin offers as a custom call. It works in bf16, and stores no scores.
#pragma once

#include "stablehlo/arrays.hpp"

namespace pullback::hlo {

struct CudnnAttention {
  /// Whether cuDNN has a kernel for these shapes.
  bool applies() const;

  Value result() const;
  /// Of q, k and v.
  Values gradients(Value g) const;

  Value q, k, v;  ///< f32 [batch, heads, length, width]
  double scale;
  bool is_causal;
};

}  // namespace pullback::hlo
