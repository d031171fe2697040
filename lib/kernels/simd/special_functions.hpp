// The special functions that SLEEF lacks, one number at a time.
#pragma once

namespace pullback::kernels {

/// Derivative number `order` + 1 of log Γ.
double polygamma(int order, double x);

double erfinv(double x);

}  // namespace pullback::kernels
