#include "stablehlo/fourier.hpp"

namespace pullback::hlo {

std::array<Value, 2> fourier_sums(Value re, Value im, bool is_conjugate) {
  if (is_conjugate) {  // Exchanging the parts on both sides changes the sign.
    const auto [first, second] = fourier_sums(im, re, false);
    return {second, first};
  }
  const Type& part = re.type();
  const Type whole{part.scalar == Scalar::f64 ? Scalar::complex_f64 : Scalar::complex_f32, part.dims};
  const std::string settings = "fft_type = #stablehlo<fft_type FFT>, " + array_attribute("fft_length", {re.extent(-1)});
  const Value spectrum = apply("fft", {apply("complex", {re, im}, whole)}, whole, settings);
  return {apply("real", {spectrum}, part), apply("imag", {spectrum}, part)};
}

}  // namespace pullback::hlo
