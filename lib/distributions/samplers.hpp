// Draws that take rejection. They are written in ops, so they run under `jit`, under `vmap` and on a device.
#pragma once

#include <pullback/random.hpp>

namespace pullback::distributions {

/// The logarithm of a gamma variate with a rate of 1, in f64, with its gradient. `concentration` broadcasts to `shape`.
Tensor log_gamma_variate(const Tensor& concentration, const Shape& shape, Rng& rng);

/// Poisson variates, in f64. `rate` broadcasts to `shape`.
Tensor poisson_variate(const Tensor& rate, const Shape& shape, Rng& rng);

}  // namespace pullback::distributions
