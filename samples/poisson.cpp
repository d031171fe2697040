// Finds where a plate conducts heat well, from a few thermometers: an inverse problem through a sparse solve.
//
// The temperature u obeys −∇·(k ∇u) = f, and is 0 around the edge. We know the heaters f, measure u at a few places,
// and look for the conductivity k of every cell. The gradient by all the cells costs one more solve with the same
// factors.
#include <cstdio>
#include <pullback/pullback.hpp>
#include <vector>

namespace pb = pullback;

namespace {

constexpr std::int64_t side = 24;
constexpr std::int64_t cells = side * side;

/// The square plate, cut into cells. Heat flows through the face between each pair of neighbours, and out at the edge.
class Plate {
 public:
  Plate() {
    const pb::Tensor numbers = pb::reshape(pb::arange(cells), {side, side});
    const auto block = [&](int axis, std::int64_t begin, std::int64_t count) {
      return pb::flatten(pb::narrow(numbers, axis, begin, count));
    };
    before_ = pb::concat({block(0, 0, side - 1), block(1, 0, side - 1)}, 0);
    after_ = pb::concat({block(0, 1, side - 1), block(1, 1, side - 1)}, 0);
    edge_ = pb::concat({block(0, 0, 1), block(0, side - 1, 1), block(1, 0, 1), block(1, side - 1, 1)}, 0);

    // Each face adds four terms to the matrix, and each piece of the edge adds one. Terms at one place are summed.
    const pb::Tensor rows = pb::concat({before_, after_, before_, after_, edge_}, 0);
    const pb::Tensor columns = pb::concat({before_, after_, after_, before_, edge_}, 0);
    pattern_ = pb::sparse_from_triplets(rows, columns, pb::zeros(rows.shape()), {cells, cells});
  }

  /// The temperature of each cell, in a column for each heater.
  pb::Tensor temperatures(const pb::Tensor& log_k, const pb::Tensor& heaters) const {
    const pb::Tensor face = pb::exp((log_k[before_] + log_k[after_]) / 2);
    const pb::Tensor to_edge = 2 * pb::exp(log_k[edge_]);  // The edge is half a cell away.
    const pb::SparseTensor matrix = pattern_.with_triplet_values(pb::concat({face, face, -face, -face, to_edge}, 0));
    return pb::solve(matrix, heaters);
  }

  /// How much a field changes from cell to cell.
  pb::Tensor roughness(const pb::Tensor& field) const { return pb::sum(pb::square(field[before_] - field[after_])); }

 private:
  pb::Tensor before_, after_, edge_;
  pb::SparseTensor pattern_;
};

/// The numbers of `count` by `count` evenly spaced cells.
pb::Tensor lattice(std::int64_t count) {
  const pb::Tensor places = pb::arange(count) * (side / count) + side / count / 2;
  return pb::flatten(pb::unsqueeze(places, 1) * side + places);
}

/// A round patch of height 1, where the plate runs from 0 to 1 each way.
pb::Tensor patch(double down, double across) {
  const pb::Tensor line = (pb::arange(side) + 0.5) / side;
  return pb::flatten(pb::exp(-30 * (pb::square(pb::unsqueeze(line, 1) - down) + pb::square(line - across))));
}

void draw_side_by_side(const pb::Tensor& left, const pb::Tensor& right) {
  for (std::int64_t row = 0; row < side; row += 2) {
    for (const pb::Tensor& field : {left, right}) {
      const pb::Tensor shades = pb::clip(pb::round(3 * field + 3), 0, 6);
      for (std::int64_t column = 0; column < side; ++column)
        std::putchar("=-_.o*#"[static_cast<int>(shades.at({row * side + column}))]);
      std::printf("   ");
    }
    std::printf("\n");
  }
}

}  // namespace

int main() {
  const pb::DefaultDType guard(pb::f64);
  const Plate plate;

  // The experiment: 9 heaters are turned on one at a time, and 36 thermometers are read, with errors of 1%.
  const pb::Tensor heaters = pb::transpose(pb::one_hot(lattice(3), cells));
  const pb::Tensor thermometers = lattice(6);
  const auto log_readings = [&](const pb::Tensor& log_k) {
    return pb::log(plate.temperatures(log_k, heaters)[thermometers]);
  };
  constexpr double noise = 0.01;
  pb::Rng rng{1};
  const pb::Tensor truth = patch(0.3, 0.35) - patch(0.7, 0.65);
  const pb::Tensor measured = log_readings(truth) + noise * pb::randn({36, 9}, rng);

  // There are more cells than readings, so among the fields that fit we prefer a smooth one. Fitting the logarithm
  // keeps the conductivity positive.
  const pb::Parameter log_k = pb::parameter(pb::zeros({cells}), "log_k");
  const auto misfit = [&] { return pb::square((log_readings(log_k) - measured) / noise); };
  const auto loss = [&] { return pb::sum(misfit()) + 100 * plate.roughness(log_k); };
  std::printf("at first the readings are off by %.1f times their noise\n", pb::sqrt(pb::mean(misfit())).item());
  pb::optim::Lbfgs({log_k}, {.max_iter = 150}).step(loss);
  std::printf("after the fit, by %.1f\n\n", pb::sqrt(pb::mean(misfit())).item());

  std::printf("%-27s%s\n", "true conductivity", "recovered");
  draw_side_by_side(truth, log_k);
  const double error = (pb::norm(log_k - truth) / pb::norm(truth)).item();
  std::printf("\nthe recovered field is off by %.0f%%\n", 100 * error);
  return error < 0.2 ? 0 : 1;
}
