// ba: the sparse Jacobian of bundle adjustment, in compressed rows. An observation of a point by a camera has a weight
// w. It gives two rows for its weighted error in the image, and after all of those, one row for 1 − w². The columns are
// the cameras, the points and the weights. The sizes are the counts of those three.
#include <array>

#include "tasks.hpp"

namespace bench {
namespace ba {
namespace {

// A camera is a rotation vector, a centre, a focal length, a principal point and two coefficients of distortion.
constexpr int centre_start = 3;
constexpr int focal_length = 6;
constexpr int principal_start = 7;
constexpr int distortion_start = 9;
constexpr int camera_size = 11;

// An observation depends on a camera, a point and a weight, in that order.
constexpr int point_start = camera_size;
constexpr int weight_place = point_start + 3;
constexpr int block_width = weight_place + 1;

/// The points lie well in front of every camera.
Inputs make_inputs(const Sizes& sizes, pb::Rng& rng) {
  const Tensor observations = pb::arange(sizes[2]);
  return {{"cameras", 0.1 + 0.2 * pb::rand({sizes[0], camera_size}, rng)},
          {"points", pb::rand({sizes[1], 3}, rng) + pb::tensor({0.0, 0.0, 5.0})},
          {"weights", pb::rand({sizes[2]}, rng)},
          {"features", pb::rand({sizes[2], 2}, rng)},
          {"camera_of", pb::remainder(observations, sizes[0])},
          {"point_of", pb::remainder(observations, sizes[1])}};
}

/// By Rodrigues' formula, or to first order if the rotation is 0.
template <class T>
std::array<T, 3> rotated(std::span<const T> rotation, const std::array<T, 3>& v) {
  const std::array<T, 3> across{rotation[1] * v[2] - rotation[2] * v[1], rotation[2] * v[0] - rotation[0] * v[2],
                                rotation[0] * v[1] - rotation[1] * v[0]};
  const T squared_angle = square(rotation[0]) + square(rotation[1]) + square(rotation[2]);
  if (squared_angle == 0) return {v[0] + across[0], v[1] + across[1], v[2] + across[2]};
  const T angle = sqrt(squared_angle);
  const T cosine = cos(angle);
  const T sideways = sin(angle) / angle;
  const T along = (rotation[0] * v[0] + rotation[1] * v[1] + rotation[2] * v[2]) * (1 - cosine) / squared_angle;
  std::array<T, 3> result;
  for (int i = 0; i < 3; ++i) result[i] = v[i] * cosine + across[i] * sideways + rotation[i] * along;
  return result;
}

template <class T, class Feature>
std::array<T, 2> image_error(std::span<const T> x, const Feature& feature) {
  std::array<T, 3> offset;
  for (int i = 0; i < 3; ++i) offset[i] = x[point_start + i] - x[centre_start + i];
  const std::array<T, 3> seen = rotated(x.first(3), offset);
  const std::array<T, 2> projected{seen[0] / seen[2], seen[1] / seen[2]};
  const T squared_radius = square(projected[0]) + square(projected[1]);
  const T distortion = 1 + squared_radius * (x[distortion_start] + squared_radius * x[distortion_start + 1]);
  const T scale = x[focal_length] * distortion;
  std::array<T, 2> error;
  for (int i = 0; i < 2; ++i) error[i] = x[weight_place] * (scale * projected[i] + x[principal_start + i] - feature[i]);
  return error;
}

/// The row starts, the column indices and the values, from the blocks [observations, 2, block_width].
Tensors compressed_rows(const Tensor& blocks, const Inputs& inputs) {
  const Tensor& weights = inputs.at("weights");
  const std::int64_t count = weights.size();
  const Tensor of_weights = pb::grad([](const Tensor& w) { return pb::sum(1 - pb::square(w)); })(weights);

  const std::int64_t first_point = inputs.at("cameras").size();
  const Tensor weight_columns = first_point + inputs.at("points").size() + pb::arange(count);
  const Tensor camera_columns = camera_size * pb::unsqueeze(inputs.at("camera_of"), 1) + pb::arange(camera_size);
  const Tensor point_columns = first_point + 3 * pb::unsqueeze(inputs.at("point_of"), 1) + pb::arange(3);
  const Tensor columns = pb::concat({camera_columns, point_columns, pb::unsqueeze(weight_columns, 1)}, 1);

  const Tensor row_starts = pb::concat({block_width * pb::arange(2 * count), blocks.size() + pb::arange(count + 1)}, 0);
  return {row_starts, pb::concat({pb::flatten(pb::tile(columns, {1, 2})), weight_columns}, 0),
          pb::concat({pb::flatten(blocks), of_weights}, 0)};
}

/// [observations, block_width]
Tensor variables_of_observations(const Inputs& inputs) {
  const Tensor cameras = inputs.at("cameras")[inputs.at("camera_of")];
  const Tensor points = inputs.at("points")[inputs.at("point_of")];
  return pb::concat({cameras, points, pb::unsqueeze(inputs.at("weights"), 1)}, 1);
}

/// A batch of gradients for each coordinate of the error.
Call on_lanes(const Inputs& inputs) {
  const auto coordinate = real::jit([](auto x, auto feature, int which) { return image_error(x, feature)[which]; });
  return [coordinate, inputs] {
    const Tensor variables = variables_of_observations(inputs);
    const Tensor across = coordinate.gradients(variables, inputs.at("features"), 0).slopes;
    const Tensor down = coordinate.gradients(variables, inputs.at("features"), 1).slopes;
    return compressed_rows(pb::stack({across, down}, 1), inputs);
  };
}

Call on_tape(const Inputs& inputs) {
  return [inputs, features = numbers_of({inputs.at("features")})] {
    const Numbers variables = variables_of_observations(inputs).to_vector<double>();
    const std::size_t count = features.size() / 2;
    Numbers blocks(2 * variables.size());
    for (std::size_t i = 0; i < count; ++i) {
      const auto error = [&](std::span<const pb::Real> x) { return image_error(x, &features[2 * i]); };
      const Tensor block = real::jacobian(error, std::span(variables).subspan(i * block_width, block_width));
      block.copy_to(std::span(blocks).subspan(i * block.size(), block.size()));
    }
    return compressed_rows(pb::tensor(blocks, {count, 2, block_width}), inputs);
  };
}

}  // namespace
}  // namespace ba

Task ba_task() {
  return {"ba",
          {{49, 7776, 31'843}, {161, 48'126, 182'072}},
          ba::make_inputs,
          {{"lanes", ba::on_lanes}, {"tape", ba::on_tape}}};
}

}  // namespace bench
