// Gradients and whole Jacobians, from the tape.
#include <pullback/creation.hpp>

#include "core/node.hpp"
#include "real/sweeps.hpp"

namespace pullback::real::inner {
namespace {

void write_rows(std::span<const Edge> edges, std::span<const Real> y, std::size_t columns, double* rows) {
  const auto seed = [&](std::size_t first, std::size_t end, const auto& set) {
    for (std::size_t i = first; i < end; ++i) set(i, y[i].place);
  };
  sweep_all<Way::reverse>(edges, y.size(), seed, [&](std::size_t first, std::size_t end, const auto& slope_at) {
    for (std::size_t i = first; i < end; ++i) {
      for (std::size_t j = 0; j < columns; ++j) rows[i * columns + j] = slope_at(i, place_of_input(j));
    }
  });
}

}  // namespace

double Recording::gradient(const Real& y, std::span<double> slope) const {
  check_lengths("gradient", "the slope", slope.size(), inputs_.size());
  write_rows(edges_to({&y, 1}), {&y, 1}, slope.size(), slope.data());
  return y.number;
}

Tensor Recording::jacobian(std::span<const Real> y) const {
  const std::span<const Edge> edges = edges_to(y);
  const std::size_t columns = inputs_.size();
  Tensor matrix = detail::uninitialised({y.size(), columns}, f64, "jacobian");
  auto* const rows = detail::node_of(matrix).elements<double>();
  if (y.size() <= columns) return write_rows(edges, y, columns, rows), matrix;
  const auto seed = [](std::size_t first, std::size_t end, const auto& set) {
    for (std::size_t j = first; j < end; ++j) set(j, place_of_input(j));
  };
  sweep_all<Way::forward>(edges, columns, seed, [&](std::size_t first, std::size_t end, const auto& slope_at) {
    for (std::size_t i = 0; i < y.size(); ++i) {
      for (std::size_t j = first; j < end; ++j) rows[i * columns + j] = slope_at(j, y[i].place);
    }
  });
  return matrix;
}

Tensor vector_of(std::span<const double> values) { return tensor(values); }

}  // namespace pullback::real::inner
