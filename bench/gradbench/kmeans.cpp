// kmeans: Newton's step for the centroids of k-means. The Hessian of the cost is diagonal, so its product with ones
// gives that diagonal. The sizes are the centroids, the points and the dimensions.
#include <limits>

#include "tasks.hpp"

namespace bench {
namespace kmeans {
namespace {

/// Each centroid starts at a point, so no cluster is empty.
Inputs make_inputs(const Sizes& sizes, pb::Rng& rng) {
  const Tensor points = pb::rand({sizes[1], sizes[2]}, rng);
  return {{"points", points}, {"centroids", pb::narrow(points, 0, sizes[1] - sizes[0], sizes[0])}};
}

/// Σₚ min over c of |p − c|², where |p − c|² = |p|² − 2 p·c + |c|².
Tensor cost_by_minimum(const Tensor& centroids, const Tensor& points) {
  const Tensor scores = pb::sum(pb::square(centroids), 1, true) - pb::matmul(2 * centroids, pb::transpose(points));
  return pb::sum(pb::square(points)) + pb::sum(pb::min(scores, 0));
}

/// The same, with the nearest centroids picked first, so that no derivative passes through the other distances.
Tensor cost_by_nearest(const Tensor& centroids, const Tensor& points) {
  const Tensor scores = pb::sum(pb::square(centroids), 1) - pb::matmul(points, pb::transpose(2 * centroids));
  return pb::sum(pb::square(points - centroids[pb::argmin(scores, 1)]));
}

template <Tensor (*cost)(const Tensor&, const Tensor&)>
Call with_tensors(const Inputs& inputs) {
  const auto newton_step = [](const Tensor& centroids, const Tensor& points) {
    const auto gradient_at = [&](const Tensor& at) { return pb::grad(cost)(at, points); };
    const auto [gradient, curvature] = pb::jvp(gradient_at, centroids, pb::ones_like(centroids));
    return Tensors{gradient / curvature};
  };
  return under_jit(newton_step, inputs.at("centroids"), inputs.at("points"));
}

template <class T>
T scalar_cost(std::span<const T> centroids, const Numbers& points, std::size_t dimensions) {
  T total = 0;
  for (std::size_t point = 0; point < points.size(); point += dimensions) {
    T least = std::numeric_limits<double>::infinity();
    for (std::size_t centroid = 0; centroid < centroids.size(); centroid += dimensions) {
      T distance = 0;
      for (std::size_t j = 0; j < dimensions; ++j) distance += square(points[point + j] - centroids[centroid + j]);
      if (distance < least) least = distance;
    }
    total += least;
  }
  return total;
}

Call on_tape(const Inputs& inputs) {
  const std::size_t dimensions = inputs.at("points").shape()[1];
  return [dimensions, centroids = numbers_of({inputs.at("centroids")}), points = numbers_of({inputs.at("points")})] {
    const auto cost_at = [&](auto at) { return scalar_cost(at, points, dimensions); };
    Numbers gradient(centroids.size());
    real::gradient(cost_at, centroids, gradient);
    return Tensors{pb::tensor(gradient) / real::hvp(cost_at, centroids, Numbers(centroids.size(), 1))};
  };
}

}  // namespace
}  // namespace kmeans

Task kmeans_task() {
  return {"kmeans",
          {{10, 1000, 8}, {100, 10'000, 8}},
          kmeans::make_inputs,
          {{"jit_min", kmeans::with_tensors<kmeans::cost_by_minimum>},
           {"jit_argmin", kmeans::with_tensors<kmeans::cost_by_nearest>},
           {"tape", kmeans::on_tape}}};
}

}  // namespace bench
