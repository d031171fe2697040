// Built once for each width, with the -m flag that passes such vectors in registers.
#include "kernels/simd/wide_call.hpp"

namespace pullback::kernels {

template <class Vector, class... Operands>
void wide_call(Vector (*function)(Operands...), Vector& result, const Operands&... operands) {
  result = function(operands...);
}

using F32 [[gnu::vector_size(PULLBACK_VECTOR_BYTES)]] = float;
using F64 [[gnu::vector_size(PULLBACK_VECTOR_BYTES)]] = double;

template void wide_call(F32 (*)(F32), F32&, const F32&);
template void wide_call(F64 (*)(F64), F64&, const F64&);
template void wide_call(F32 (*)(F32, F32), F32&, const F32&, const F32&);
template void wide_call(F64 (*)(F64, F64), F64&, const F64&, const F64&);

}  // namespace pullback::kernels
