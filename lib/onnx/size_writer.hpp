// Writes the integers that follow an export's free axes, as operators on the shapes of values in the file.
#pragma once

#include "onnx/export_trials.hpp"

namespace pullback::detail {

class SizeWriter {
 public:
  using Name = OnnxWriter::Name;
  using Integers = OnnxWriter::Integers;

  /// `constant` stores a vector in the file.
  SizeWriter(OnnxWriter& writer, const ExportTrials& trials, std::function<Name(const Integers&)> constant)
      : w_(writer), trials_(trials), constant_(std::move(constant)) {}

  /// An i64 vector, from its elements in each trial. `names` has those of the values of `traces` that are written.
  Name write(const std::vector<Integers>& lists, const TrialTraces& traces, const OnnxWriter::Names& names);

  OnnxWriter::Names input_names;

 private:
  Name extents(const Name& value, std::int64_t begin, std::int64_t end);
  Name by_formula(const SizeFormula& formula);
  /// As a multiple of the product of some neighbouring extents of a value, plus a fixed number. Empty if it is not.
  Name by_extents(std::span<const double> values, const TrialTraces& traces, const OnnxWriter::Names& names);

  OnnxWriter& w_;
  const ExportTrials& trials_;
  std::function<Name(const Integers&)> constant_;
};

}  // namespace pullback::detail
