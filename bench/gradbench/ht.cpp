// ht: the Jacobian of hand tracking. A pose of 26 numbers turns the bones of a hand, each vertex of its skin follows a
// blend of the bones, and each measured point is compared with a spot on a triangle of the skin.
// The result has a column [3, points] for each of a spot's two coordinates, and then one for each number of the pose.
// The sizes are the vertices and the points.
#include "tasks.hpp"

namespace bench {
namespace ht {
namespace {

// The bones are the wrist, a chain of four from it for each finger, and the forearm, which joins it too.
constexpr int finger_count = 5;
constexpr int finger_length = 4;
constexpr int bone_count = 2 + finger_count * finger_length;
constexpr int triangle_count = 1084;

// A pose is a rotation vector, a translation, and four angles for each finger.
constexpr int fingers_start = 6;
constexpr int pose_size = fingers_start + 4 * finger_count;

/// An affine map [4, 4] near the identity for each bone.
Tensor random_frames(pb::Rng& rng) {
  return pb::eye(4) + pb::pad(0.2 * pb::randn({bone_count, 3, 4}, rng), {{0, 0}, {0, 1}, {0, 0}});
}

Inputs make_inputs(const Sizes& sizes, pb::Rng& rng) {
  const std::int64_t vertices = sizes[0];
  const std::int64_t points = sizes[1];
  return {{"pose", pb::rand({pose_size}, rng)},
          {"spots", 0.5 * pb::rand({2, points}, rng)},
          {"rest_frames", random_frames(rng)},
          {"inverse_frames", random_frames(rng)},
          {"rest_vertices", pb::pad(pb::randn({3, vertices}, rng), {{0, 1}, {0, 0}}, 1)},
          {"weights", pb::softmax(pb::randn({bone_count, vertices}, rng), 0)},
          {"triangles", pb::randint(0, vertices, {3, triangle_count}, rng)},
          {"triangle_of", pb::randint(0, triangle_count, {points}, rng)},
          {"points", pb::randn({3, points}, rng)}};
}

/// The rotation [bones, 4, 4] of each joint: a bend about x, and then a spread about z. A finger's first bone is fixed,
/// and only its second spreads.
Tensor joint_rotations(const Tensor& pose) {
  const Tensors angles = pb::unbind(pb::reshape(pb::slice(pose, 0, fingers_start, pose_size), {finger_count, 4}), 1);
  const Tensor fixed = pb::zeros({finger_count});
  const auto for_all_bones = [](const Tensors& of_fingers) {
    return pb::pad(pb::flatten(pb::stack(of_fingers, 1)), {{1, 1}});
  };
  const Tensor bend = for_all_bones({fixed, angles[0], angles[2], angles[3]});
  const Tensor spread = for_all_bones({fixed, angles[1], fixed, fixed});

  const Tensor zero = pb::zeros({bone_count});
  const Tensor one = pb::ones({bone_count});
  const Tensor cos_x = pb::cos(bend);
  const Tensor sin_x = pb::sin(bend);
  const Tensor cos_z = pb::cos(spread);
  const Tensor sin_z = pb::sin(spread);
  const Tensors entries{cos_z, -sin_z * cos_x, sin_z * sin_x,  zero,  //
                        sin_z, cos_z * cos_x,  -cos_z * sin_x, zero,  //
                        zero,  sin_x,          cos_x,          zero,  //
                        zero,  zero,           zero,           one};
  return pb::reshape(pb::stack(entries, 1), {bone_count, 4, 4});
}

/// The matrix [3, 3] of a rotation vector, by Rodrigues' formula.
Tensor rotation_matrix(const Tensor& rotation) {
  const Tensor angle = pb::norm(rotation);
  const Tensor axis = rotation / angle;
  const Tensor identity = pb::eye(3);
  const Tensor across = pb::cross(identity, axis);
  const Tensor matrix =
      pb::cos(angle) * identity + pb::sin(angle) * across + (1 - pb::cos(angle)) * pb::outer(axis, axis);
  return pb::where(angle < 1e-4, identity, matrix);
}

/// The frame [bones, 4, 4] of each bone in the hand, from its frame in its parent. The fingers advance together.
Tensor frames_in_hand(const Tensor& in_parent) {
  const Tensor wrist = pb::narrow(in_parent, 0, 0, 1);
  const Tensor fingers = pb::reshape(pb::slice(in_parent, 0, 1, -1), {finger_count, finger_length, 4, 4});
  const Tensor forearm = pb::matmul(wrist, in_parent[-1]);
  Tensors bones;
  for (const Tensor& bone : pb::unbind(fingers, 1))
    bones.push_back(pb::matmul(bones.empty() ? wrist : bones.back(), bone));
  return pb::concat({wrist, pb::flatten(pb::stack(bones, 1), 0, 1), forearm}, 0);
}

/// [3, vertices]
Tensor skin(const Tensor& pose, const Inputs& hand) {
  const Tensor frames = frames_in_hand(pb::matmul(hand.at("rest_frames"), joint_rotations(pose)));
  const Tensor maps = pb::narrow(pb::matmul(frames, hand.at("inverse_frames")), 1, 0, 3);
  const Tensor side_by_side = pb::flatten(pb::permute(maps, {1, 2, 0}), 1);
  const Tensor turned = pb::matmul(rotation_matrix(pb::narrow(pose, 0, 0, 3)), side_by_side);

  // Σ over bones of weight × map × vertex, as one product of [3, 4 × bones] by [4 × bones, vertices].
  const Tensor weighted = pb::unsqueeze(hand.at("rest_vertices"), 1) * hand.at("weights");
  return pb::matmul(turned, pb::flatten(weighted, 0, 1)) + pb::unsqueeze(pb::narrow(pose, 0, 3, 3), 1);
}

/// [3, points]
Tensor errors(const Tensor& vertices, const Tensor& spots, const Inputs& hand) {
  const Tensor corners = pb::take(hand.at("triangles"), hand.at("triangle_of"), 1);
  const auto corner = [&](int which) { return pb::take(vertices, corners[which], 1); };
  const Tensor u = spots[0];
  const Tensor v = spots[1];
  return hand.at("points") - (u * corner(0) + v * corner(1) + (1 - u - v) * corner(2));
}

/// Each error depends on only its own spot, so one forward pass moves the same coordinate of every spot.
Tensors jacobian_columns(const Inputs& hand) {
  const Tensor& pose = hand.at("pose");
  const Tensor& spots = hand.at("spots");
  const auto along_spots = [&](const Tensor& direction) {
    const auto errors_at = [&](const Tensor& at) { return errors(skin(pose, hand), at, hand); };
    return pb::jvp(errors_at, spots, pb::broadcast_to(pb::unsqueeze(direction, 1), spots.shape())).second;
  };
  const auto along_pose = [&](const Tensor& direction) {
    const auto errors_at = [&](const Tensor& at) { return errors(skin(at, hand), spots, hand); };
    return pb::jvp(errors_at, pose, direction).second;
  };
  return {pb::vmap(along_spots)(pb::eye(2)), pb::vmap(along_pose)(pb::eye(pose_size))};
}

Call with_tensors(const Inputs& inputs) {
  return under_jit([](const Inputs& hand) { return jacobian_columns(hand); }, inputs);
}

}  // namespace
}  // namespace ht

Task ht_task() { return {"ht", {{544, 100}, {10'000, 25'600}}, ht::make_inputs, {{"jit", ht::with_tensors}}}; }

}  // namespace bench
