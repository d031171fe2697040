// Calls another library's function on AVX2 or AVX-512 vectors, from code built by Clang.
//
// Clang chooses how to pass a vector by the flags of the whole file, not by the function's target. Without -mavx2 or
// -mavx512f it puts wide vectors on the stack, where SLEEF does not look, and gives no warning.
#pragma once

namespace pullback::kernels {

/// Takes vectors by reference, and is defined in a file that is built with those flags.
template <class Vector, class... Operands>
void wide_call(Vector (*function)(Operands...), Vector& result, const Operands&... operands);

}  // namespace pullback::kernels
