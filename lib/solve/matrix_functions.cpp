// Matrix functions from products and systems alone, so that no derivative meets a gap between eigenvalues.
//
// An iteration that stopped as soon as its value had converged would have the wrong derivative, as at the identity,
// where it need take no step at all. Newton's method doubles the number of orders that are right with each step, so
// each one here takes a few more than its value needs. The scales that speed it up are constants.
#include <cmath>

#include "ops/linalg/matrices.hpp"
#include "pullback/pullback.hpp"
#include "solve/iteration.hpp"

namespace pullback {

using namespace detail;

namespace {

/// For each matrix, [..., 1, 1]. It is a constant.
Tensor size_of_each(const Tensor& a) { return max(sum(abs(a.detach()), -2, true), -1, true); }

Tensor identity_for(const Tensor& a) { return eye(a.shape()[-1], f64); }

Tensor is_on_diagonal(const Tensor& a) { return identity_for(a) > 0; }

/// As a column, [..., n, 1].
Tensor diagonal_of(const Tensor& a) { return sum(where(is_on_diagonal(a), a, 0), -1, true); }

/// What the other elements add to the diagonal of A², as a column: Σ aᵢⱼ aⱼᵢ over j ≠ i.
Tensor cross_terms(const Tensor& a) {
  const Tensor others = where(is_on_diagonal(a), 0, a);
  return sum(others * transpose(others), -1, true);
}

/// Calls `function` on the matrices in f64, unless there are no elements.
template <class Function>
Tensor in_f64(const Tensor& a, const char* caller, const Function& function) {
  Tensor given = promote(a, Domain::floats, caller);
  if (given.size() == 0) return given;
  return convert(function(given.to(f64)), common_dtype(std::span(&given, 1), Domain::floats, caller));
}

/// exp(x) − I as Σ xᵏ/k! from k = 1 to 19, in 7 products (Paterson and Stockmeyer, 1973).
Tensor exponential_series(const Tensor& x) {
  constexpr int group = 4;
  constexpr int terms = 20;
  const Tensor square = matmul(x, x);
  const std::array<Tensor, group> powers{identity_for(x), x, square, matmul(square, x)};
  const Tensor fourth = matmul(square, square);
  Tensor total;
  for (int first = terms - group; first >= 0; first -= group) {
    Tensor part = powers[0] * (first == 0 ? 0 : 1 / std::tgamma(first + 1));
    for (int k = 1; k < group; ++k) part += powers[static_cast<std::size_t>(k)] / std::tgamma(first + k + 1);
    total = total.defined() ? part + matmul(total, fourth) : part;
  }
  return total;
}

/// exp A = exp(A / 2ᵏ)^(2ᵏ). One large element makes k large, and then 1 + aᵢᵢ / 2ᵏ rounds a modest aᵢᵢ away. So the
/// diagonal's excess over 1 is carried too, and gives the diagonal wherever that is near 1.
Tensor exponential(const Tensor& a) {
  enum Squaring : std::size_t { power, excess, squarings };
  const Tensor size = size_of_each(a);
  const Tensor halvings = where(isfinite(size), maximum(ceil(log2(size)), 0), 0);
  const auto has_more = [](const Tensors& now) { return any(now[squarings] > 0); };
  const auto square_once = [](const Tensors& now) {
    const Tensor goes_on = now[squarings] > 0;
    const Tensor factor = where(goes_on, now[power], 0);
    const Tensor product = matmul(factor, factor);
    const Tensor old_excess = where(goes_on, now[excess], 0);
    const Tensor new_excess = old_excess * (2 + old_excess) + cross_terms(factor);
    const Tensor is_near_one = abs(new_excess) < 0.5;
    const Tensor squared = where(is_near_one & is_on_diagonal(product), 1 + new_excess, product);
    return Tensors{where(goes_on, squared, now[power]), where(is_near_one, new_excess, diagonal_of(product) - 1),
                   now[squarings] - 1};
  };
  const Tensor series = exponential_series(a * pow(0.5, halvings));
  return repeat_while(has_more, square_once, {series + identity_for(a), diagonal_of(series), halvings})[power];
}

/// How far the diagonal of Y Z is from 1, as a share of its terms. Unlike a norm of Y or Z, it sees every scale.
Tensor distance_from_inverses(const Tensor& y, const Tensor& z) {
  const Tensor terms = y.detach() * transpose(z.detach());
  return max(abs(sum(terms, -1, true) - 1) / sum(abs(terms), -1, true), -2, true);
}

/// Gives the next matrices, from a flag for each that says whether it is still far from its limit.
using NewtonStep = std::function<Tensors(const Tensors& matrices, const Tensor& is_far)>;

/// Returns the first matrix, and whether it converged. A second matrix, if there is one, must tend to its inverse.
std::pair<Tensor, Tensor> newtons_limit(Tensors matrices, const NewtonStep& step) {
  constexpr int steps_once_near = 4;
  constexpr int most_steps = 100;
  const std::size_t count = matrices.size();
  const auto turn = [&](const Tensors& now) {
    const Tensor& change = now[count];
    Tensors next = step({now.begin(), now.begin() + static_cast<std::ptrdiff_t>(count)}, change > 0.01);
    next.push_back(size_of_each(next[0].detach() - now[0].detach()) / size_of_each(next[0]));
    const Tensor error = count == 1 ? next[count] : next[count] + distance_from_inverses(next[0], next[1]);
    next.push_back(where(all(error < 1e-5), now[count + 1] + 1, 0));
    next.push_back(now[count + 2] + 1);
    return next;
  };
  const auto goes_on = [&](const Tensors& now) {
    return (now[count + 1] < steps_once_near) & (now[count + 2] < most_steps);
  };
  // The counts are made from the matrices, so that they are known only if those are.
  const Tensor first_change = size_of_each(matrices[0]) * 0 + 1;
  const Tensor none = any(first_change < 0).to(i64);
  matrices.insert(matrices.end(), {first_change, none, none});
  const Tensors last = repeat_while(goes_on, turn, std::move(matrices));
  return {last[0], last[count + 1] == steps_once_near};
}

/// Eagerly, a matrix that `inv` refuses gets the caller's own error.
Tensor inverse_for(const Tensor& a, const char* caller, const char* complaint) {
  try {
    return inv(a);
  } catch (const Error&) {
    fail(caller, complaint);
  }
}

constexpr auto has_no_root = "a matrix is singular, is not finite, or has a negative eigenvalue";

/// Y → √A and Z → 1/√A (Denman and Beavers, 1976).
Tensor square_root(const Tensor& a, const char* caller) {
  const auto step = [caller](const Tensors& now, const Tensor& is_far) {
    const Tensor of_y = inverse_for(now[0], caller, has_no_root);
    const Tensor of_z = inverse_for(now[1], caller, has_no_root);
    const Tensor balance = size_of_each(of_y) / size_of_each(now[0]) * size_of_each(of_z) / size_of_each(now[1]);
    const Tensor scale = where(is_far, sqrt(sqrt(balance)), 1);
    return Tensors{(scale * now[0] + of_z / scale) / 2, (scale * now[1] + of_y / scale) / 2};
  };
  const Tensor size = size_of_each(a);
  const auto [root, has_converged] = newtons_limit({a / size, identity_for(a) + zeros(a.shape(), f64)}, step);
  return provided_that(has_converged, root * sqrt(size), caller,
                       [](std::span<const double>) { return std::string(has_no_root); });
}

/// log(I + X) = ∫₀¹ (I + tX)⁻¹ X dt, by Gauss's rule with 8 points. It is exact to rounding for a size up to 0.25.
Tensor logarithm_near_identity(const Tensor& x) {
  constexpr std::array points{0.1834346424956498, 0.525532409916329, 0.7966664774136267, 0.9602898564975363};
  constexpr std::array weights{0.362683783378362, 0.3137066458778873, 0.2223810344533745, 0.1012285362903763};
  Tensor total = zeros({}, f64);
  for (std::size_t i = 0; i < points.size(); ++i) {
    for (const double side : {-1, 1})
      total += weights[i] / 2 * solve(identity_for(x) + (1 + side * points[i]) / 2 * x, x);
  }
  return total;
}

/// log A = 2ᵏ log A^(1/2ᵏ). The diagonal of a high root rounds to 1, so its excess e over 1 is carried too. For the
/// next root R that is (eᵢ − Σ rᵢⱼ rⱼᵢ) / (1 + rᵢᵢ), with the sum over j ≠ i.
Tensor logarithm(const Tensor& a) {
  enum Rooting : std::size_t { root, excess, exponent };
  const auto is_far = [](const Tensor& x) { return !(size_of_each(x - identity_for(x)) <= 0.25); };
  const auto has_more = [&](const Tensors& now) { return any(is_far(now[root])); };
  const auto halve = [&](const Tensors& now) {
    const Tensor goes_on = is_far(now[root]);
    const Tensor next = square_root(now[root], "matrix_log");
    const Tensor plain = diagonal_of(next) - 1;
    const Tensor cross = cross_terms(next);
    const Tensor cancels = abs(plain) + abs(cross) < 0.25;
    const Tensor new_excess = where(cancels, (now[excess] - cross) / where(cancels, 2 + plain, 1), plain);
    return Tensors{where(goes_on, next, now[root]), where(goes_on, new_excess, now[excess]),
                   where(goes_on, 2 * now[exponent], now[exponent])};
  };
  const Tensors last = repeat_while(has_more, halve, {a, diagonal_of(a) - 1, ones(size_of_each(a).shape(), f64)});
  return last[exponent] * logarithm_near_identity(where(is_on_diagonal(a), last[excess], last[root]));
}

constexpr auto lacks_rank = "a matrix lacks full rank, or is not finite";

/// Whether each column of a square matrix is further from the span of the others than rounding could have put it. That
/// distance is 1 over the length of a row of the inverse. The columns had `rows` elements when they were rounded.
Tensor has_full_rank(const Tensor& a, std::int64_t rows) {
  const Tensor scaled = a.detach() / max(abs(a.detach()), -2, true);
  const Tensor unit_columns = scaled / sqrt(sum(square(scaled), -2, true));
  const Tensor inverse = inverse_for(unit_columns, "polar_decomposition", lacks_rank);
  const double least_distance = 4 * epsilon_of(f64) * std::sqrt(static_cast<double>(rows));
  return max(sqrt(sum(square(inverse), -1, true)), -2, true) < 1 / least_distance;
}

/// X → (X + X⁻ᵀ) / 2 (Higham, 1986).
Tensor nearest_orthogonal_to_square(const Tensor& a, std::int64_t rows) {
  const auto step = [](const Tensors& now, const Tensor& is_far) {
    const Tensor inverse = transpose(inverse_for(now[0], "polar_decomposition", lacks_rank));
    const Tensor scale = where(is_far, sqrt(size_of_each(inverse) / size_of_each(now[0])), 1);
    return Tensors{(scale * now[0] + inverse / scale) / 2};
  };
  const auto [nearest, has_converged] = newtons_limit({a / size_of_each(a)}, step);
  return provided_that(has_converged & has_full_rank(a, rows), nearest, "polar_decomposition",
                       [](std::span<const double>) { return std::string(lacks_rank); });
}

Tensor nearest_orthogonal(const Tensor& a) {
  const std::int64_t rows = a.shape()[-2];
  if (rows < a.shape()[-1]) return transpose(nearest_orthogonal(transpose(a)));
  if (rows == a.shape()[-1]) return nearest_orthogonal_to_square(a, rows);
  const auto [q, r] = qr(a);
  return matmul(q, nearest_orthogonal_to_square(r, rows));
}

Tensor inverse_by_svd(const Tensor& a, double rtol) {
  const auto [u, s, vh] = svd(a);
  const Tensor inverses = where(s > rtol * narrow(s, -1, 0, 1), 1 / s, 0);
  return matmul(transpose(vh) * unsqueeze(inverses, -2), transpose(u));
}

// Golub and Pereyra, 1973. With P = A⁺: ∂A = −Pᵀ G Pᵀ + (I − A P) Gᵀ P Pᵀ + Pᵀ P Gᵀ (I − P A).
Tensors pinv_rule(const Tensor& g, const Tensors& x, const Tensor& p) {
  const bool is_wide = x[0].shape()[-2] < x[0].shape()[-1];
  if (is_wide) return {transpose(pinv_rule(transpose(g), {transpose(x[0])}, transpose(p))[0])};
  // In this order no product is larger than the tall matrix.
  const Tensor& a = x[0];
  const Tensor within = matmul(transpose(p), matmul(g, transpose(p)));
  const Tensor columns = matmul(transpose(g), matmul(p, transpose(p)));
  const Tensor rows = matmul(transpose(p), matmul(p, transpose(g)));
  return {columns - matmul(a, matmul(p, columns)) + rows - matmul(rows, matmul(p, a)) - within};
}

/// Σ Mᵏ C Nᵏ over all k, by doubling the number of terms (Smith, 1968).
Tensor stein_sum(const Tensor& m, const Tensor& c, const Tensor& n) {
  enum Doubling : std::size_t { total, left, right, turns_left };
  constexpr int turns_once_near = 3;  // For the derivatives.
  constexpr int most_turns = 64;
  const auto has_more = [](const Tensors& now) { return any(now[turns_left] > 0); };
  const auto turn = [](const Tensors& now) {
    // One factor alone might overflow.
    const Tensor size = size_of_each(now[left]);
    const Tensor scale = where(size > 0, size, 1);
    const Tensor first = now[left] / scale;
    const Tensor last = now[right] * scale;
    const Tensor is_near = !(size_of_each(last) > 1e-3);
    return Tensors{now[total] + matmul(first, matmul(now[total], last)), matmul(first, first), matmul(last, last),
                   where(is_near, minimum(now[turns_left], turns_once_near), now[turns_left]) - 1};
  };
  return repeat_while(has_more, turn, {c, m, n, size_of_each(m) * 0 + most_turns})[total];
}

/// What `pinv_rule` leaves out if the part R = A − A P A that `rtol` drops is not 0. With M = P Pᵀ, N = Rᵀ R and
/// C = P Gᵀ (I − P A), let W solve W = C + M G R + M W N. Then it is Pᵀ (W − C) + R Wᵀ M.
Tensor gradient_from_dropped_part(const Tensor& g, const Tensor& a, const Tensor& p, double rtol) {
  if (a.shape()[-2] < a.shape()[-1])
    return transpose(gradient_from_dropped_part(transpose(g), transpose(a), transpose(p), rtol));
  const Tensor projector = matmul(p, a);
  // R has the derivatives of its formula. Its value is from the SVD, where nothing cancels.
  const auto [u, s, vh] = svd(a.detach());
  const Tensor dropped_values = where(s > rtol * narrow(s, -1, 0, 1), 0, s);
  const Tensor formula = a - matmul(a, projector);
  const Tensor r = matmul(u * unsqueeze(dropped_values, -2), vh) + (formula - formula.detach());

  const Tensor m = matmul(p, transpose(p));
  const Tensor rows = matmul(p, transpose(g));
  const Tensor c = rows - matmul(rows, projector);
  const Tensor w = stein_sum(m, c + matmul(m, matmul(g, r)), matmul(transpose(r), r));
  return matmul(transpose(p), w - c) + matmul(r, matmul(transpose(w), m));
}

Tensor truncated_inverse(const Tensor& a, double rtol) {
  const auto rule = [rtol](const Tensor& g, const Tensors& x, const Tensor& p) {
    return Tensors{pinv_rule(g, x, p)[0] + gradient_from_dropped_part(g, x[0], p, rtol)};
  };
  return custom_vjp([rtol](const Tensor& x) { return inverse_by_svd(x, rtol); }, rule)(a);
}

}  // namespace

Tensor matrix_exp(const Tensor& a) {
  checked_square(a, "matrix_exp");
  return in_f64(a, "matrix_exp", exponential);
}

Tensor matrix_sqrt(const Tensor& a) {
  checked_square(a, "matrix_sqrt");
  return in_f64(a, "matrix_sqrt", [](const Tensor& wide) { return square_root(wide, "matrix_sqrt"); });
}

Tensor matrix_log(const Tensor& a) {
  checked_square(a, "matrix_log");
  return in_f64(a, "matrix_log", logarithm);
}

Polar polar_decomposition(const Tensor& a) {
  checked_matrix(a, "polar_decomposition");
  const Tensor u = in_f64(a, "polar_decomposition", nearest_orthogonal);
  const Tensor stretch = matmul(transpose(u), a);
  return {u, (stretch + transpose(stretch)) / 2};
}

Tensor pinv(const Tensor& a, std::optional<double> rtol) {
  const Shape shape = checked_matrix(a, "pinv").shape;
  if (rtol && !(*rtol >= 0)) fail("pinv", "rtol must not be negative or NaN, but is ", *rtol);
  if (a.size() == 0) return transpose(promote(a, Domain::floats, "pinv"));
  const double usual =
      static_cast<double>(std::max(shape[-2], shape[-1])) * epsilon_of(a.dtype() == i64 ? f64 : a.dtype());
  static const auto inverse = custom_vjp(inverse_by_svd, pinv_rule);
  const bool drops_only_rounding = rtol.value_or(usual) <= usual;
  return in_f64(a, "pinv", [&](const Tensor& wide) {
    return drops_only_rounding ? inverse(wide, rtol.value_or(usual)) : truncated_inverse(wide, *rtol);
  });
}

}  // namespace pullback
