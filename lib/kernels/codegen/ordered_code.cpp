// A kernel's lanes hold parts of one sum. Here each lane holds a sum of its own, and each part is a bundle.
#include "kernels/codegen/ordered_code.hpp"

#include "kernels/codegen/machine_code.hpp"

namespace pullback::kernels {
namespace {

using Parts = std::array<Bundle, 16>;

std::size_t kernel_lanes(bool is_double) { return matched_vector_bytes() / (is_double ? 8 : 4); }

/// An empty bundle stands for −0, which changes no sum.
Bundle plus(const Bundle& a, const Bundle& b) {
  if (a.group == nullptr) return b;
  return b.group == nullptr ? a : write(Operation::add, a, b);
}

/// As `fold_vectors`.
template <class Term>
Bundle sum_in_fours(std::size_t count, Term term) {
  std::array<Bundle, 4> parts{};
  std::size_t i = 0;
  for (; i < count / 4 * 4; ++i) parts[i % 4] = plus(parts[i % 4], term(i));
  Bundle total = plus(plus(parts[0], parts[1]), plus(parts[2], parts[3]));
  for (; i < count; ++i) total = plus(total, term(i));
  return total;
}

/// As `fold_lanes`.
Bundle sum_by_halves(Parts parts, std::size_t lanes) {
  for (std::size_t half = lanes / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) parts[i] = plus(parts[i], parts[half + i]);
  }
  return parts[0];
}

/// A vector holds whole rows if they are short, and otherwise part of one.
auto by_rows(std::size_t columns, bool is_double) {
  return [=, most = VectorGroup::most_lanes(is_double)](std::size_t first) {
    return columns < most ? most / columns * columns : columns - first % columns;
  };
}

}  // namespace

Elements write_sums(Code& code, bool is_double, const Elements& values, Folding shape) {
  const auto length = static_cast<std::size_t>(shape.length), inner = static_cast<std::size_t>(shape.inner);
  const std::size_t lanes = kernel_lanes(is_double), whole = length / lanes;
  Elements sums;
  VectorGroup::for_each(code, is_double, values.size() / length, 2, by_rows(inner, is_double), [&](VectorGroup& group) {
    const auto term = [&](std::size_t k) {
      return group.read([&](std::size_t i) { return values[(i / inner * length + k) * inner + i % inner]; });
    };
    if (inner > 1) return group.append_to(sums, sum_in_fours(length, term));
    Parts parts{};
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      parts[lane] = sum_in_fours(whole, [&](std::size_t i) { return term(i * lanes + lane); });
      if (whole * lanes + lane < length) parts[lane] = plus(parts[lane], term(whole * lanes + lane));
    }
    group.append_to(sums, sum_by_halves(parts, lanes));
  });
  return sums;
}

Elements write_product(Code& code, bool is_double, const CodedProduct& p,
                       const std::function<Bundle(const Bundle&, const FactorAt&)>& finish) {
  const std::size_t lanes = p.sums_by_lanes ? kernel_lanes(is_double) : 1, count = p.a.size() / p.depth * p.columns;
  Elements results;
  VectorGroup::for_each(
      code, is_double, count, lanes == 1 ? 4 : 1, by_rows(p.columns, is_double), [&](VectorGroup& group) {
        const FactorAt factor = [&](std::size_t side, std::size_t k) {
          return group.read([&](std::size_t i) {
            const std::size_t row = i / p.columns;
            return side == 0 ? p.a[row * p.depth + k] : p.b[(row / p.rows * p.depth + k) * p.columns + i % p.columns];
          });
        };
        const Bundle zero = group.number(0);
        Parts parts;
        parts.fill(zero);
        for (std::size_t k = 0; k < p.depth; ++k) {
          const Bundle left = factor(0, k);
          parts[k % lanes] = write(Operation::multiply_add, left, factor(1, k), parts[k % lanes]);
        }
        // The lanes past the end multiply zeros.
        for (std::size_t k = p.depth; k % lanes != 0; ++k) parts[k % lanes] = plus(parts[k % lanes], zero);
        group.append_to(results, finish(sum_by_halves(parts, lanes), factor));
      });
  return results;
}

}  // namespace pullback::kernels
