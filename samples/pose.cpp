// Finds how a camera is turned and where it stands, from where it sees known points. The model is ordinary Eigen code.
//
// Each step starts from no further rotation. That is where the usual formula divides by an angle of 0, and where an
// iteration has nothing to do, so a derivative through either would be wrong. Here it is exact.
#include <cstdio>
#include <pullback/eigen.hpp>
#include <random>
#include <unsupported/Eigen/MatrixFunctions>

namespace real = pullback::real;

namespace {

struct Pose {
  Eigen::Matrix3d rotation = Eigen::Matrix3d::Identity();
  Eigen::Vector3d shift = Eigen::Vector3d::Zero();
};

/// The rotation about `turn` by its length, which is the exponential of its cross-product matrix.
template <class T>
Eigen::Matrix3<T> rotation_by(const Eigen::Vector3<T>& turn) {
  const Eigen::Matrix3<T> cross{{0, -turn.z(), turn.y()}, {turn.z(), 0, -turn.x()}, {-turn.y(), turn.x(), 0}};
  return cross.exp();
}

/// Where the points appear, after a further turn by the first three numbers of `change` and a shift by the others.
template <class T>
Eigen::VectorX<T> image_of(const Eigen::Matrix3Xd& points, const Pose& pose, const Eigen::Vector<T, 6>& change) {
  Eigen::Matrix3X<T> seen = rotation_by<T>(change.head(3)) * pose.rotation * points;
  seen.colwise() += Eigen::Vector3<T>(pose.shift + change.tail(3));
  return seen.colwise().hnormalized().eval().reshaped();
}

}  // namespace

int main() {
  std::mt19937 random(1);
  const auto noise = [&] { return std::normal_distribution()(random); };
  const Eigen::Vector<double, 6> none = Eigen::Vector<double, 6>::Zero();
  Eigen::Matrix3Xd points = Eigen::Matrix3Xd::NullaryExpr(3, 40, noise);
  points.row(2).array() += 6;
  const Pose truth{rotation_by<double>({0.3, -0.4, 0.8}), {0.5, -0.2, 1}};
  const Eigen::VectorXd image = image_of(points, truth, none) + 1e-3 * Eigen::VectorXd::NullaryExpr(80, noise);

  Pose pose;
  const auto residuals = [&]<class T>(std::span<const T> change) {
    return Eigen::VectorX<T>(image_of<T>(points, pose, real::as_vector(change)) - image);
  };
  Eigen::VectorXd misfit(image.size());
  Eigen::Matrix<double, Eigen::Dynamic, 6, Eigen::RowMajor> slopes(image.size(), 6);
  for (int step = 1; step <= 30; ++step) {
    real::values_and_jacobian(residuals, real::as_span(none), real::as_span(misfit), real::as_span(slopes));
    std::printf("step %2d: misfit %.6f\n", step, misfit.norm());
    // Gauss and Newton's step, kept short while the minimum is far.
    Eigen::Vector<double, 6> change = -(slopes.transpose() * slopes).llt().solve(slopes.transpose() * misfit);
    if (change.norm() < 1e-10) break;
    change /= std::max(1.0, change.norm());
    pose = {rotation_by<double>(change.head(3)) * pose.rotation, pose.shift + change.tail(3)};
  }

  const double angle = Eigen::AngleAxisd(pose.rotation * truth.rotation.transpose()).angle();
  const double distance = (pose.shift - truth.shift).norm();
  std::printf("the rotation is off by %.5f radians, and the place by %.5f\n", angle, distance);
  return angle < 0.01 && distance < 0.05 ? 0 : 1;
}
