// The incomplete gamma and beta functions, and Bessel functions, on a device.
//
// They work in f64, and take only arguments that are well inside their domains. Any other sends the call to the CPU.
#pragma once

#include "core/lowered_op.hpp"

namespace pullback::detail {

hlo::Value lowered_gammainc(const LoweredOp& op);
hlo::Value lowered_gammaincc(const LoweredOp& op);
hlo::Value lowered_gammainc_partial(const LoweredOp& op);
hlo::Value lowered_betainc(const LoweredOp& op);
hlo::Value lowered_betainc_partial(const LoweredOp& op);
hlo::Value lowered_bessel_j(const LoweredOp& op);
hlo::Value lowered_bessel_i(const LoweredOp& op);

}  // namespace pullback::detail
