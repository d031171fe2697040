// XLA's "Qr" and "Eigh" do the work, on matrices that are scaled so that their largest element is 1. The SVD is an
// eigendecomposition of twice the size. Requirements check what the calls cannot promise, and a matrix that fails one
// is left to the CPU.
#include "stablehlo/decompositions.hpp"

#include <algorithm>
#include <numbers>

#include "stablehlo/products.hpp"

namespace pullback::hlo {
namespace {

/// The largest size in each matrix, or 1 for one of zeros. XLA's calls square the elements as they are.
Value scale_of(Value a) {
  const Value size = as_one_by_one(largest(abs(a), {a.rank() - 2, a.rank() - 1}));
  return select(size > 0, size, 1);
}

Type vectors_of(Value a, std::int64_t length) {
  Dims dims(a.dims().begin(), a.dims().end() - 2);
  dims.push_back(length);
  return {a.scalar(), dims};
}

/// For each column, as a row: −1 if the first of its elements that are largest to within rounding is negative, else 1.
Value signs_of_columns(Value vectors) {
  const Dims down{vectors.rank() - 2};
  const Value rows = iota(*vectors.function, {Scalar::i64, vectors.dims()}, down[0]);
  const Value is_largest = abs(vectors) >= as_row(largest(abs(vectors), down)) * (1 - 0x1p-30);
  const Value first = smallest(select(is_largest, rows, most_of(rows)), down);
  const Value leading = as_row(sum(select(equal(rows, as_row(first)), vectors, 0), down));
  return select(leading < 0, -1, filled_like(leading, 1));
}

/// XLA leaves an element off the diagonal once it is negligible in f32. This turns the vectors by the small angles that
/// are left, to second order (Ogita and Aishima, 2018).
Value refined(Value a, Value vectors) {
  const Value nearly_diagonal = matmul(transpose(vectors), matmul(a, vectors, Precision::full), Precision::full);
  const Value rest = (nearly_diagonal + transpose(nearly_diagonal)) / 2;
  const Value gaps = as_row(diagonal(rest)) - as_column(diagonal(rest));
  const Value angles = select(abs(rest) < abs(gaps) * 0x1p-18, rest / gaps, 0);
  return vectors + matmul(vectors, angles + matmul(angles, angles, Precision::full) / 2, Precision::full);
}

/// Of a symmetric matrix, by Jacobi's method. The vectors have any signs.
Eigenvectors by_rotations(Value a, const Require& require) {
  const Value scale = scale_of(a);
  const Value scaled = a / scale;
  // The lower triangle, sorted, in at most 60 sweeps, to this tolerance.
  const Values found = a.function->add("custom_call", {scaled}, {a.type(), vectors_of(a, a.extent(-1))},
                                       R"(call_target_name = "Eigh", backend_config = "1,1,60,1e-15")");
  const Value values = as_row(found[1]);
  const Value vectors = refined(scaled, found[0]);
  const Value residuals = matmul(scaled, vectors, Precision::full) - vectors * values;
  require(abs(residuals) < 0x1p-42 * static_cast<double>(a.extent(-1)));
  return {reshape(values * scale, found[1].dims()), vectors};
}

}  // namespace

OrthogonalFactors qr(Value a, const Require& require) {
  a = widest(a);
  require(is_finite(a));
  const std::int64_t k = std::min(a.extent(-2), a.extent(-1));
  const Value scale = scale_of(a);
  const Values packed =
      a.function->add("custom_call", {a / scale}, {a.type(), vectors_of(a, k)}, R"(call_target_name = "Qr")");
  const Value reflections = slice(packed[0], a.rank() - 1, 0, k);
  const Value q = apply("custom_call", {reflections, packed[1]}, reflections.type(),
                        R"(call_target_name = "ProductOfElementaryHouseholderReflectors")");
  const Value top = slice(packed[0], a.rank() - 2, 0, k);
  // The square of a smaller element could vanish, and with it a reflection.
  require(equal(a, 0) | (abs(a) > scale * 0x1p-400));
  return {q, select(places_below_diagonal(top) <= 0, top * scale, 0)};
}

void require_full_rank(Value r, double share, const Require& require) {
  const Value scaled = r / as_row(largest(abs(r), {r.rank() - 2}));
  require(abs(substituted(scaled, identity_like(scaled), {true})) < 1 / share);
}

Eigenvectors eigh(Value a, const Require& require) {
  a = widest(a);
  const Value gaps = transpose(a) - a;
  require(abs(gaps) <= 0x1p-11 * scale_of(a));
  const auto [values, vectors] = by_rotations(a + gaps / 2, require);
  return {values, vectors * signs_of_columns(vectors)};
}

// With A = QR, the eigenvectors of [[0, R], [Rᵀ, 0]] for its positive values are the singular vectors of R, one above
// the other, over √2. They mix with those for the negative values unless all are far from 0.
SingularVectors svd(Value a, const Require& require) {
  const bool is_wide = a.extent(-2) < a.extent(-1);
  const auto [q, r] = qr(is_wide ? transpose(a) : a, require);
  const std::int64_t k = r.extent(-1);
  const std::int64_t across = r.rank() - 1;
  const std::int64_t down = r.rank() - 2;
  const Value none = zeros(*a.function, r.type());
  const Eigenvectors both =
      by_rotations(concat({concat({none, r}, across), concat({transpose(r), none}, across)}, down), require);

  const Value values = reverse(slice(both.values, down, k, k), {down});
  require(slice(values, down, k - 1, 1) > slice(values, down, 0, 1) * 0x1p-16);
  const Value vectors = reverse(slice(both.vectors, across, k, k), {across}) * std::numbers::sqrt2;
  Value u = matmul(q, slice(vectors, down, 0, k), Precision::full);
  Value v = slice(vectors, down, k, k);
  if (is_wide) std::swap(u, v);
  const Value signs = signs_of_columns(u);
  return {u * signs, v * signs, values};
}

}  // namespace pullback::hlo
