// Traces a function at many sizes of its free axes.
//
// The first sizes are the corners of a box, which give each number's formula, and the others test it. With no free axis
// there are two traces all the same, which show what differs from call to call. A trace that applies the very same ops
// is kept as a *trial*. At a small size some views change nothing and are not applied, so such a trace is only held to
// the formulas of the trials.
#pragma once

#include <deque>

#include "onnx/export_trace.hpp"
#include "onnx/free_axes.hpp"

namespace pullback::detail {

/// One for each trial. The same number means the same value in all of them.
using TrialTraces = std::deque<ExportTrace>;

class ExportTrials {
 public:
  /// Throws if the function does other work at other sizes.
  ExportTrials(const FreeAxes& axes, const TensorFunction& function, const std::vector<Tensor>& examples);

  const FreeAxes& axes() const { return axes_; }
  const TrialTraces& traces() const { return traces_; }
  const AxisSizes& sizes(std::size_t trial) const { return sizes_[trial]; }

  /// The formula that gives a value for each trial, if there is one.
  std::optional<SizeFormula> formula_for(std::span<const double> values) const;
  /// The first trial whose value is not that of the formula through the corners.
  std::size_t first_out_of_line(std::span<const double> values) const;

 private:
  using TrialSizes = std::array<std::int64_t, 3>;

  ExportTrace traced_at(const AxisSizes& sizes) const;
  /// None if the function itself does not take these sizes.
  std::optional<ExportTrace> tried_at(const AxisSizes& sizes) const;
  AxisSizes example_sizes() const;
  std::vector<TrialSizes> choose_sizes() const;
  std::vector<AxisSizes> sizes_to_check() const;
  std::optional<SizeFormula> formula_at_corners(std::span<const double> values) const;
  void check_same_work(const ExportTrace& trace, const AxisSizes& sizes) const;

  const FreeAxes& axes_;
  const TensorFunction& function_;
  const std::vector<Tensor>& examples_;
  TrialTraces traces_;
  std::vector<AxisSizes> sizes_;
};

}  // namespace pullback::detail
