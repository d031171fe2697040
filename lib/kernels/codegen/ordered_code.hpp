// Code for small sums and products, which adds in the order that their kernels do.
#pragma once

#include <functional>

#include "kernels/array/reduce.hpp"
#include "kernels/codegen/code.hpp"

namespace pullback::kernels {

/// Only the kernels have the order of a longer sum.
inline constexpr std::int64_t most_coded_terms = 256;

/// As `fold` gives for `Fold::sum`.
Elements write_sums(Code& code, bool is_double, const Elements& values, Folding shape);

/// Row-major matrices, in any number of batches.
struct CodedProduct {
  const Elements &a, &b;
  std::size_t rows, columns, depth;
  bool sums_by_lanes;  ///< Or else in one chain. See `SumOrder`.
};

/// As `multiply` gives, but for what `finish(sum, factor)` makes of each sum. `factor(side, k)` reads its k-th factors.
using FactorAt = std::function<Bundle(std::size_t side, std::size_t k)>;
Elements write_product(Code& code, bool is_double, const CodedProduct& product,
                       const std::function<Bundle(const Bundle& sum, const FactorAt& factor)>& finish);

}  // namespace pullback::kernels
