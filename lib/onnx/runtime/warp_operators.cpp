// Sampling on a grid.
#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

namespace {

/// Opset 20 dropped the "bi" from the names of the modes.
Kernel bind_grid_sample(NodeSettings& a) {
  constexpr std::array modes{Interpolation::linear, Interpolation::nearest, Interpolation::cubic, Interpolation::linear,
                             Interpolation::cubic};
  const GridSampleOptions options{
      modes.at(a.position_among("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"})),
      a.choice<GridPadding>("padding_mode", {"zeros", "border", "reflection"}), a.flag("align_corners")};
  return [options](const NodeInputs& x) { return grid_sample(x[0], x[1], options); };
}

Kernel bind_affine_grid(NodeSettings& a) {
  return [aligns = a.flag("align_corners")](const NodeInputs& x) { return affine_grid(x[0], x.integers(1), aligns); };
}

}  // namespace

Operators warp_operators() { return {{"GridSample", 2, 2, bind_grid_sample}, {"AffineGrid", 2, 2, bind_affine_grid}}; }

}  // namespace pullback::detail::importing
