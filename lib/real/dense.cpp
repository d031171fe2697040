// Gradients and whole Jacobians, from the tape.
#include <pullback/creation.hpp>

#include "core/node.hpp"
#include "real/sweeps.hpp"

namespace pullback::real::inner {
namespace {

template <Zeros kinds>
void write_rows(std::span<const Edge> edges, std::span<const Real> y, std::size_t columns, double* rows) {
  const auto seed = [&](std::size_t first, std::size_t end, const auto& set) {
    for (std::size_t i = first; i < end; ++i) set(i, y[i].place);
  };
  sweep_all<Way::reverse, kinds>(edges, y.size(), seed, [&](std::size_t first, std::size_t end, const auto& slope_at) {
    for (std::size_t i = first; i < end; ++i) {
      for (std::size_t j = 0; j < columns; ++j) rows[i * columns + j] = slope_at(i, place_of_input(j));
    }
  });
}

template <Zeros kinds>
void write_jacobian(std::span<const Edge> edges, std::span<const Real> y, std::size_t columns, double* rows) {
  if (y.size() <= columns) {  // Fewer outputs than inputs, so reverse mode is cheaper.
    write_rows<kinds>(edges, y, columns, rows);
    return;
  }
  const auto seed = [](std::size_t first, std::size_t end, const auto& set) {
    for (std::size_t j = first; j < end; ++j) set(j, place_of_input(j));
  };
  sweep_all<Way::forward, kinds>(edges, columns, seed, [&](std::size_t first, std::size_t end, const auto& slope_at) {
    for (std::size_t i = 0; i < y.size(); ++i) {
      for (std::size_t j = first; j < end; ++j) rows[i * columns + j] = slope_at(j, y[i].place);
    }
  });
}

}  // namespace

double Recording::gradient(const Real& y, std::span<double> slope) const {
  check_lengths("gradient", "the slope", slope.size(), inputs_.size());
  write_rows<Zeros::alike>(edges_to({&y, 1}), {&y, 1}, slope.size(), slope.data());
  return y.number;
}

Tensor Recording::jacobian(std::span<const Real> y) const {
  const std::span<const Edge> edges = edges_to(y);
  Tensor matrix = detail::uninitialised({y.size(), inputs_.size()}, f64, "jacobian");
  write_jacobian<Zeros::alike>(edges, y, inputs_.size(), detail::node_of(matrix).elements<double>());
  return matrix;
}

void Recording::jacobian(std::span<const Real> y, std::span<double> rows) const {
  check_room("values_and_jacobian", "the Jacobian", y.size() * inputs_.size(), rows.size());
  write_jacobian<Zeros::alike>(edges_to(y), y, inputs_.size(), rows.data());
}

void Recording::write_slopes(std::span<const Real> y, std::span<double> rows) const {
  write_jacobian<Zeros::told_apart>(edges_to(y), y, inputs_.size(), rows.data());
}

void write_outputs(const char* caller, std::span<const Real> y, std::span<double> values) {
  check_room(caller, "the function's result", y.size(), values.size());
  std::ranges::transform(y, values.begin(), &Real::number);
}

Tensor vector_of(std::span<const double> values) { return tensor(values); }

}  // namespace pullback::real::inner
