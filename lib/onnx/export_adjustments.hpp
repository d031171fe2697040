// Where the node that an op asks for would not load, would not pass ONNX's checker, or would not be the op's function.
#pragma once

#include "core/onnx_writer.hpp"

namespace pullback::detail {

/// A writer whose `add` makes these adjustments.
class NodeWriter : public OnnxWriter {
 public:
  virtual Name add_as_it_is(std::string_view type, const std::vector<Name>& inputs, const Settings& settings) = 0;

 protected:
  ~NodeWriter() = default;
};

/// Whether ONNX Runtime lacks this operator in f64, though the op is in f64 only because it has met no float tensor
/// yet.
bool needs_stand_in_for_f64(const Node& op, std::string_view type);
OnnxWriter::Name stand_in_for_f64(NodeWriter& w, std::string_view type, const std::vector<OnnxWriter::Name>& inputs,
                                  const OnnxWriter::Settings& settings);

bool is_pooling_that_rounds_up(std::string_view type, const OnnxWriter::Settings& settings);
/// The same windows, with no doubt about how many there are.
OnnxWriter::Name pooling_that_rounds_up(NodeWriter& w, std::string_view type, OnnxWriter::Name image,
                                        OnnxWriter::Settings settings);

/// For the product or quotient in a derivative rule, `result` with 0 wherever a selected zero has met an infinity or a
/// NaN. For any other op, `result` itself.
OnnxWriter::Name with_selected_zeros(OnnxWriter& w, const OnnxWriter::Name& result);

/// Writes the current op on other inputs.
using ProductWriter = std::function<OnnxWriter::Name(std::vector<OnnxWriter::Name>)>;

/// The current op, which is a matrix product or a convolution, with the terms left out that a selected zero stops.
OnnxWriter::Name product_with_selected_zeros(OnnxWriter& w, const ProductWriter& product);

}  // namespace pullback::detail
