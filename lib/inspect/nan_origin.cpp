// Follows each NaN and infinity from the op that made it to wherever it ends.
#include <ostream>
#include <unordered_map>

#include "autodiff/gradient_table.hpp"
#include "core/failure.hpp"
#include "core/finite.hpp"
#include "inspect/elements.hpp"
#include "ops/support/results.hpp"
#include "pullback/check.hpp"
#include "pullback/ops/shapes.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The first NaN or, if there is none, the first infinity.
struct Fault {
  explicit Fault(const Tensor& tensor) {
    const std::vector<double> values = tensor.to_vector<double>();
    auto found = std::ranges::find_if(values, [](double x) { return std::isnan(x); });
    if (found == values.end()) found = std::ranges::find_if(values, [](double x) { return std::isinf(x); });
    value = *found;
    index = index_in(tensor.shape(), static_cast<std::size_t>(found - values.begin()));
  }

  std::string text() const { return sentence(value, index.empty() ? "" : " at " + to_string(index)); }

  double value;
  Shape index;
};

class NanTracer final : public Recorder {
 public:
  // A tuple has no elements of its own, so each of its results stands for the op.
  void record(Node& result, Inputs inputs) override {
    evaluate(result, inputs);
    if (is_tuple(result)) {
      Tensors& operands = operands_of_tuples_[&result];
      operands.clear();
      for (Node* input : inputs) operands.push_back(*Borrowed(input));
    } else if (is_tuple(*inputs[0])) {
      note(result, *inputs[0]->op, nodes_of(operands_of_tuples_[inputs[0]]));
    } else {
      note(result, *result.op, inputs);
    }
  }

  void differentiating(const Node* node, const Node* /*gradient*/) override { rule_ = node; }

  std::optional<NanOrigin> origin_of(const Tensor& tensor) {
    if (!tensor.defined() || all_finite(tensor)) return std::nullopt;
    return trace_of(tensor).origin;
  }

 private:
  /// An infinity that the user supplied may be a mask. It is blamed only if it reaches the end as it is.
  enum class Rank { given_infinity, fault };

  struct NanRecord {
    Tensor held;  ///< So that no other node takes its address.
    NanOrigin origin;
    Rank rank;
  };

  void note(Node& result, const Op& op, Inputs inputs) {
    if (all_finite(result)) return;
    const ModeScope plain({.tracking = false});
    const Tensor tensor = *Borrowed(&result);
    const Fault fault(tensor);
    const NanRecord* cause = nullptr;
    for (Node* input : inputs) {
      if (all_finite(*input)) continue;
      const NanRecord& trace = trace_of(*Borrowed(input));
      if (cause == nullptr || trace.rank > cause->rank) cause = &trace;
    }
    const bool inherits = cause != nullptr && (cause->rank != Rank::given_infinity || !std::isnan(fault.value));
    traces_.emplace(&result, inherits ? NanRecord{tensor, cause->origin, cause->rank}
                                      : NanRecord{tensor, blame(result, op, inputs, fault), Rank::fault});
  }

  /// A tensor that was not seen being made came from outside.
  const NanRecord& trace_of(const Tensor& tensor) {
    const Node& node = node_of(tensor);
    if (const auto known = traces_.find(&node); known != traces_.end()) return known->second;
    const Fault fault(tensor);
    const NanOrigin origin{"", false,
                           sentence("the input ", printable(describe(node)), " already holds ", fault.text())};
    return traces_
        .emplace(&node, NanRecord{tensor, origin, std::isnan(fault.value) ? Rank::fault : Rank::given_infinity})
        .first->second;
  }

  NanOrigin blame(const Node& result, const Op& op, Inputs inputs, const Fault& fault) const {
    std::string text = rule_ == nullptr
                           ? "forward: "
                           : sentence("backward of ", rule_->op->name, "(", describe(rule_->inputs()), "): ");
    text += sentence(op.name, " made ", fault.text(), " in ", result.shape, ", from ");
    for (Node* const& input : inputs) {
      const Tensor x = *Borrowed(input);
      text += sentence(&input == inputs.data() ? "" : " and ", input->literal ? "the number" : describe(*input));
      if (is_pointwise(op)) {
        text += sentence(input->literal ? " " : " = ", to_text(broadcast_to(x, result.shape).at(fault.index), 6));
      } else {
        text += all_finite(*input) ? " of size up to " + to_text(scale_of(x.to_vector<double>()), 6)
                                   : " with " + Fault(x).text();
      }
    }
    return {std::string(rule_ == nullptr ? op.name : rule_->op->name), rule_ != nullptr, printable(text)};
  }

  const Node* rule_ = nullptr;
  std::unordered_map<const Node*, Tensors> operands_of_tuples_;
  std::unordered_map<const Node*, NanRecord> traces_;
};

}  // namespace

std::optional<NanOrigin> find_nan(const std::function<Evaluation()>& function) {
  NanTracer tracer;
  const Evaluation evaluation = [&] {
    const ModeGuard scope(modes.recorder, &tracer);
    return function();
  }();
  std::optional<NanOrigin> origin = tracer.origin_of(evaluation.loss);
  for (const auto& entry : GradientTable::entries(static_cast<const Gradients&>(evaluation))) {
    if (!origin) origin = tracer.origin_of(entry.gradient);
  }
  return origin;
}

std::ostream& operator<<(std::ostream& stream, const NanOrigin& origin) { return stream << origin.text; }

}  // namespace pullback
