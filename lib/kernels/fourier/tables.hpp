// The roots of unity that transforms read. Those that were used last are kept.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace pullback::kernels {

/// With w = exp(2πi / n). A complex number is its real part and then its imaginary one, unless it says otherwise.
enum class FourierTable : std::uint8_t {
  roots,  ///< wᵏ for each k below n.
  /// w to the power of kj, for each of the `rows_of_split(n)` rows k and each column j, as two factors. First, for each
  /// k, come the real and then the imaginary parts for the j of the first band. Then, for the first j of each band,
  /// come all k.
  twiddles,
  chirp,   ///< exp(πi k² / n) for each k below n.
  filter,  ///< The spectrum of the conjugate of the chirp from −n to n, in `points_for_chirp(n)` points, over as many.
};

template <class T>
std::shared_ptr<const std::vector<T>> fourier_table(FourierTable kind, std::int64_t n);

/// Whether it has no prime factor above `largest_radix`.
bool has_small_factors(std::int64_t points);

/// The factor that is nearest to its square root from below.
std::int64_t rows_of_split(std::int64_t points);

/// A length that is quick to transform, in which a convolution of two such signals does not wrap around.
std::int64_t points_for_chirp(std::int64_t points);

}  // namespace pullback::kernels
