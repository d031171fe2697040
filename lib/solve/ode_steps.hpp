// One step of an ODE, by an explicit or an implicit method.
#pragma once

#include <pullback/solve.hpp>

namespace pullback::detail {

struct OdeStep {
  Tensor y;
  Tensor error;  ///< An estimate, for each element.
};

struct OdeMethod {
  OdeStep (*step)(const Dynamics& f, const Tensor& t, const Tensor& y, const Tensor& h);
  int order_of_error;  ///< The estimate falls as this power of h.
};

/// Dormand and Prince, 1980. It has order 5.
extern const OdeMethod explicit_method;

/// Rodas (Hairer and Wanner, 1996), a Rosenbrock method of order 4. It is L-stable.
extern const OdeMethod stiff_method;

}  // namespace pullback::detail
