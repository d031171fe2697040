#include <pullback/dataset.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>

#include "core/finite.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor checked_rows(const Tensor& rows) {
  const Node& node = node_of(rows, "Scaler");
  if (node.rank() == 0 || node.extent(0) == 0) fail("Scaler", "needs at least one row, but got ", node);
  if (!all_finite(rows)) fail("Scaler", node, " holds a NaN or an infinity");
  return rows.detach().to(f64);
}

/// For each column: whether its range is within a few units of the last digit that `given` holds.
Tensor is_constant(const Tensor& x, DType given) {
  double rounding = 0;
  if (is_float(given)) rounding = given == f64 ? 0x1p-49 : 0x1p-22;
  return max(x, 0) - min(x, 0) <= rounding * max(abs(x), 0);
}

template <class Map>
Tensor map_rows(const Scaler& scaler, const Tensor& rows, Map map) {
  const Node& node = node_of(rows, "Scaler");
  const Shape row = scaler.offset.shape();
  if (node.rank() < row.size() || !std::equal(row.begin(), row.end(), node.shape.end() - row.size())) {
    fail("Scaler", "it was made from rows of shape ", row, ", but got ", node);
  }
  return map(rows.to(f64)).to(is_float(node.dtype) ? widened(node.dtype) : f64);
}

}  // namespace

Scaler Scaler::standard(const Tensor& rows) {
  const Tensor x = checked_rows(rows), constant = is_constant(x, rows.dtype());
  return {where(constant, max(x, 0), mean(x, 0)), where(constant, 1, pullback::std(x, 0))};
}

Scaler Scaler::min_max(const Tensor& rows) {
  const Tensor x = checked_rows(rows), lowest = min(x, 0);
  return {lowest, where(is_constant(x, rows.dtype()), 1, max(x, 0) - lowest)};
}

Tensor Scaler::apply(const Tensor& rows) const {
  return map_rows(*this, rows, [&](const Tensor& x) { return (x - offset) / scale; });
}

Tensor Scaler::invert(const Tensor& rows) const {
  return map_rows(*this, rows, [&](const Tensor& x) { return x * scale + offset; });
}

}  // namespace pullback
