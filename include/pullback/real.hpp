/// @file
/// Derivatives of C++ that is templated on its scalar type. `pullback.hpp` does not include this.
#pragma once

#include <pullback/real/derivatives.hpp>
#include <pullback/real/jit.hpp>
#include <pullback/real/tensors.hpp>
