/// @file
/// @ingroup topic_real
/// Derivatives of C++ that is templated on its scalar type. `pullback.hpp` does not include this.
#pragma once

#include <pullback/real/call.hpp>
#include <pullback/real/complex.hpp>
#include <pullback/real/custom.hpp>
#include <pullback/real/derivatives.hpp>
#include <pullback/real/jit.hpp>
#include <pullback/real/parallel_sum.hpp>
#include <pullback/real/solve.hpp>
#include <pullback/real/tensors.hpp>
