// The program's ops are applied again to tensors that have no elements, under a recorder that writes each one down. An
// op with no form of its own applies its expansion, whose ops come to the same recorder.
#include "backend/device/lowering.hpp"

#include <unordered_map>

#include "core/layout.hpp"
#include "core/op.hpp"
#include "ops/support/results.hpp"
#include "program/interpret.hpp"
#include "program/tracer.hpp"

namespace pullback::detail {
namespace {

/// Whether the op compares this input, so that a NaN in it need not show in the result.
bool may_hide_nan(const Node& node, std::size_t input) {
  const Op& op = *node.op;
  return !is_float(node.dtype) || op.is_check || (is_pointwise(op) && op.derivative == nullptr) ||
         (op.selects && input > 0);
}

class Lowering final : public Recorder, public LoweringContext {
 public:
  Lowering(hlo::Function& function, const LoweringOptions& options) : function_(function), options_(options) {
    precision = options.precision;
    has_cudnn_attention = options.has_cudnn_attention;
  }

  /// A C++ number keeps its node, since an expansion may look at it.
  Tensor add_leaf(Program::Id id, Node& node, hlo::Value value) {
    Tensor leaf = node.literal ? *Borrowed(&node) : node_like(node);
    if (node.literal) {
      numbers_.emplace(&node, id);
    } else {
      node_of(leaf).become(ValueState::symbolic);
    }
    values_[&node_of(leaf)] = {{value}, options_.are_leaves_spoilt && is_float(node.dtype) && !node.literal};
    return leaf;
  }

  LoweredProgram finish(std::span<const Tensor> outputs) && {
    for (const Tensor& output : outputs)
      result_.outputs.push_back({value_of(node_of(output)), entry_of(node_of(output)).may_be_spoilt});
    return std::move(result_);
  }

 private:
  struct LoweredResults {
    hlo::Values results;  ///< One, unless the op has several.
    bool may_be_spoilt = false;
  };

  void record(Node& result, Inputs inputs) override {
    result.become(ValueState::symbolic);
    if (result.op->view != nullptr) lay_out_view(result, *inputs[0]);
    kept_.push_back(*Borrowed(&result));
    LoweredResults entry = lowered(result, inputs);
    values_[&result] = std::move(entry);
  }

  bool prefers_ops_to_constants() const override { return true; }

  bool fixes(const Node& input) override {
    if (const auto number = numbers_.find(&input); number != numbers_.end()) {
      result_.fixed_leaves.push_back(number->second);
      numbers_.erase(number);
    }
    return input.literal;
  }

  void require(hlo::Value flags) override { result_.failures.push_back(!hlo::all(flags)); }

  bool applies_selection() override {
    if (!options_.is_careful) is_spoilt_ = result_.has_plain_products = true;
    return options_.is_careful;
  }

  hlo::Values clean_status() override { return {any_of(function_, {}), any_of(function_, {})}; }

  void report(const hlo::Values& status) override {
    result_.failures.push_back(status[0]);
    result_.doubts.push_back(status[1]);
  }

  hlo::Values write_inner(const Program& program, const hlo::Values& arguments, hlo::Values& status) override {
    hlo::Values leaves = arguments;
    leaves.resize(program.size());
    for (Program::Id id = program.argument_count; id < program.size(); ++id) {
      if (program.is_leaf(id)) leaves[id] = lowered_constant(function_, program.node(id));
    }
    LoweringOptions options = options_;
    options.are_leaves_spoilt = !options.is_careful;
    const LoweredProgram inner = lower(program, leaves, function_, options);
    status = {status[0] | any_of(function_, inner.failures), status[1] | any_of(function_, inner.doubts)};
    if (inner.has_plain_products) is_spoilt_ = result_.has_plain_products = true;
    hlo::Values outputs;
    for (const LoweredProgram::Output& output : inner.outputs) outputs.push_back(output.value);
    return outputs;
  }

  /// A node that has not been met is a constant that an expansion made.
  const LoweredResults& entry_of(Node& node) {
    const auto [entry, is_new] = values_.try_emplace(&node);
    if (is_new) {
      kept_.push_back(*Borrowed(&node));
      entry->second = {{lowered_constant(function_, node)}};
    }
    return entry->second;
  }

  hlo::Value value_of(Node& node) { return entry_of(node).results.front(); }

  LoweredResults lowered(const Node& node, Inputs inputs) {
    const Op& op = *node.op;
    if (const std::optional<std::size_t> number = result_number(node)) {
      const LoweredResults& all = entry_of(*inputs[0]);
      return {{all.results[*number]}, all.may_be_spoilt && is_float(node.dtype)};
    }
    if (node.size == 0 && op.several == nullptr) return {{hlo::zeros(function_, lowered_type(node))}};
    const bool has_form = op.several != nullptr ? op.several->stablehlo != nullptr : op.stablehlo.exists();
    if (!has_form) return expanded(node, inputs);
    const LoweredResults entry = written(node, inputs);
    return entry.results.empty() || entry.results.front().defined() ? entry : expanded(node, inputs);
  }

  LoweredResults written(const Node& node, Inputs inputs) {
    const Op& op = *node.op;
    LoweredOp given{node, inputs, {}, *this};
    is_spoilt_ = false;
    for (Node* input : inputs) {
      const hlo::Value x = value_of(*input);
      given.x.push_back(is_pointwise(op) ? hlo::broadcast(x, given.dims()) : x);
      if (!entry_of(*input).may_be_spoilt) continue;
      is_spoilt_ = true;
      if (may_hide_nan(node, given.x.size() - 1)) result_.doubts.push_back(hlo::any(hlo::is_nan(x)));
    }
    if (op.several != nullptr) return {op.several->stablehlo(given), is_spoilt_};
    const hlo::Value value = op.stablehlo.write != nullptr ? op.stablehlo.write(given)
                                                           : hlo::apply(op.stablehlo.name, given.x, given.type());
    if (op.is_check) require(value);
    return {{value}, is_spoilt_ && is_float(node.dtype)};
  }

  LoweredResults expanded(const Node& node, Inputs inputs) {
    const Op& op = *node.op;
    if (!has_expansion(op)) {
      fail("device", "the op ", op.name, " runs only on the CPU. Keep it outside what the device runs, ",
           "or leave out the option .device");
    }
    // An integer is an index or a random key, which no expansion looks at.
    for (const Node* input : inputs) {
      if (input->dtype != i64) fixes(*input);
    }
    LoweredResults entry;
    for (const Tensor& part : expansion_of(node, inputs)) {
      const hlo::Value value = value_of(node_of(part));
      entry.results.push_back(op.several != nullptr ? value : hlo::broadcast(value, lowered_type(node).dims));
      entry.may_be_spoilt = entry.may_be_spoilt || entry_of(node_of(part)).may_be_spoilt;
    }
    return entry;
  }

  hlo::Function& function_;
  LoweringOptions options_;
  bool is_spoilt_ = false;  // Of the op that is being written.
  LoweredProgram result_;
  std::unordered_map<const Node*, LoweredResults> values_;
  std::unordered_map<const Node*, Program::Id> numbers_;  // Those that are not fixed yet.
  std::vector<Tensor> kept_;                              // So that no address is used twice.
};

/// The outputs, and then the ops that may throw.
std::vector<Program::Id> roots_of(const Program& program) {
  std::vector<Program::Id> roots = program.outputs;
  for (Program::Id id = 0; id < program.size(); ++id) {
    if (!program.is_leaf(id) && program.node(id).op->immediate) roots.push_back(id);
  }
  return roots;
}

}  // namespace

std::vector<bool> needed_values(const Program& program) { return program.reached_from(roots_of(program)); }

LoweredProgram lower(const Program& program, const hlo::Values& leaves, hlo::Function& function,
                     const LoweringOptions& options) {
  Lowering lowering(function, options);
  const ModeScope scope({.tracking = false, .recorder = &lowering});
  const std::vector<bool> is_needed = needed_values(program);
  Tensors known(program.size());
  for (Program::Id id = 0; id < program.size(); ++id) {
    if (is_needed[id] && program.is_leaf(id)) known[id] = lowering.add_leaf(id, program.node(id), leaves[id]);
  }
  // The leaves are kept here, so that no other node takes the address of one.
  const Tensors values = interpret(program, known, roots_of(program));
  return std::move(lowering).finish(std::span(values).first(program.outputs.size()));
}

hlo::Value lowered_constant(hlo::Function& function, const Node& node) {
  ensure_value(node);
  const hlo::Type type = lowered_type(node);
  const auto width = static_cast<std::size_t>(width_of(node.dtype));
  if (node.size == 0) return hlo::zeros(function, type);
  if (node.size == 1 || node.layout == Layout::uniform) {
    const hlo::Value element = hlo::constant(function, {type.scalar, {}}, {node.elements<std::byte>(), width});
    return hlo::broadcast(hlo::hidden(element), type.dims);
  }
  const RowMajor elements(node);
  return hlo::hidden(
      hlo::constant(function, type, {elements.elements<std::byte>(), width * static_cast<std::size_t>(node.size)}));
}

hlo::Value any_of(hlo::Function& function, const hlo::Values& flags) {
  hlo::Value any = hlo::from_bits(function, hlo::Scalar::boolean, 0);
  for (const hlo::Value flag : flags) any = any | flag;
  return any;
}

}  // namespace pullback::detail
