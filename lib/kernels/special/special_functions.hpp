// The special functions that SLEEF lacks, one number at a time.
#pragma once

#include <pullback/detail/partial_orders.hpp>

namespace pullback::kernels {

/// Derivative number `order` + 1 of log Γ.
double polygamma(int order, double x);

double erfinv(double x);

/// These have SciPy's meanings, and give NaN outside their domains.
double gammainc(double a, double x);
double gammaincc(double a, double x);
double betainc(double a, double b, double x);
double bessel_j(double order, double x);
double bessel_i(double order, double x);

/// A partial derivative of total order 1 to 3. At an end of the domain it is the limit from inside.
double gammainc_partial(double a, double x, const detail::PartialOrders& orders);
double betainc_partial(double a, double b, double x, const detail::PartialOrders& orders);

}  // namespace pullback::kernels
