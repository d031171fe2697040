// Writes a function as an ONNX graph.
//
// It is traced at three batch sizes. Any extent or number that differs between them must be a line in the batch size,
// and is then computed from the input's shape.
#include <onnx/onnx_pb.h>

#include <cmath>
#include <deque>
#include <optional>
#include <pullback/onnx.hpp>
#include <pullback/pullback.hpp>
#include <set>

#include "onnx/batch_trials.hpp"
#include "onnx/export_adjustments.hpp"
#include "onnx/export_trace.hpp"
#include "onnx/model_file.hpp"
#include "onnx/runtime/element_type.hpp"
#include "ops/support/results.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

std::int32_t onnx_type(DType dtype) { return static_cast<std::int32_t>(element_type_of(dtype)); }

std::string_view mark_of(const Node& stored) {
  if (stored.tracked) return learned_mark;
  return is_parameter(stored.identity()) ? frozen_mark : fixed_mark;
}

/// Whether a value that no input reaches has the same elements at every batch size.
bool is_same_in_all(const std::deque<ExportTrace>& traces, std::size_t id) {
  const Tensor value = *Borrowed(&traces.front().node(id));
  return std::ranges::all_of(traces, [&](const Program& trace) {
    const Tensor other = *Borrowed(&trace.node(id));
    if (Access::node(other) == Access::node(value)) return true;
    return other.shape() == value.shape() && sum((other != value) & (value == value)).item() == 0;
  });
}

/// Which values are stored, and not computed by the file. A leaf is, and so is the result of an op that has no export,
/// if no input reaches it. So too is f64 arithmetic on constants, which is what `arange(n) * 0.5` is even in an f32
/// model, since runtimes lack many operators in f64.
std::vector<bool> stored_values(const std::deque<ExportTrace>& traces) {
  const ExportTrace& trace = traces.front();
  std::vector<bool> is_stored(trace.size());
  std::vector<bool> is_from_constants(trace.size());
  for (Program::Id id = 0; id < trace.size(); ++id) {
    const Node& node = trace.node(id);
    const bool is_known = !is_symbolic(node);
    is_from_constants[id] =
        is_known && !node.tracked && node.identity() == 0 &&
        std::ranges::all_of(trace.inputs(id), [&](Program::Id input) { return is_from_constants[input]; });
    if (trace.is_leaf(id)) {
      is_stored[id] = true;
      continue;
    }
    const bool lacks_export = !trace.is_expanded(id) && !has_export(*node.op);
    // A view could be far larger than what it shows.
    const bool is_folded =
        is_from_constants[id] && node.dtype == f64 && node.op->view == nullptr && is_same_in_all(traces, id);
    is_stored[id] = (is_known && lacks_export) || is_folded;
  }
  return is_stored;
}

std::vector<bool> needed_values(const ExportTrace& trace, const std::vector<bool>& is_stored) {
  std::vector<bool> needed(trace.size());
  for (const Program::Id output : trace.outputs) needed[output] = true;
  for (Program::Id id = trace.size(); id-- > 0;) {
    if (!needed[id] || is_stored[id]) continue;
    const RecurrentNode* const whole = trace.node_that_gives(id);
    for (const Program::Id input : whole != nullptr ? std::span(whole->inputs) : trace.inputs(id)) {
      if (input != Program::absent) needed[input] = true;
    }
  }
  return needed;
}

/// slope · batch + offset
struct AffineInBatch {
  std::int64_t slope, offset;
};

class Exporter final : public NodeWriter {
 public:
  Exporter(const FileContext& file, const TensorFunction& function, const std::vector<Tensor>& examples,
           const onnx::Options& options)
      : file_(file),
        options_(options),
        input_count_(examples.size()),
        batch_axes_(batch_axes_of(file, examples, options)) {
    const Tensor* batched = nullptr;
    std::int64_t own = 0, row_elements = 0;
    for (std::size_t i = 0; i < examples.size(); ++i) {
      if (!batch_axes_[i]) continue;
      const Tensor& example = examples[i];
      if (batched != nullptr && example.shape()[*batch_axes_[i]] != own)
        refuse_batch(file, "the examples ", node_of(*batched), " and ", node_of(example),
                     " differ along the batch axis");
      batched = &example;
      batched_input_ = i;
      own = example.shape()[*batch_axes_[i]];
      row_elements += example.size() / std::max<std::int64_t>(own, 1);
    }
    for (std::size_t t = 0; t < (options.fixed_batch ? 1 : trial_batches.size()); ++t) {
      traces_.push_back(traced(function, shapes_for(examples, trial_batches[t])));
      check_same_ops(file, traces_.front(), traces_.back());
    }
    if (batched == nullptr) return;
    std::set<std::int64_t> batches(checked_batches.begin(), checked_batches.end());
    // Constants of the batch's size are really made.
    std::erase_if(batches, [&](std::int64_t batch) { return batch > 128 && batch * row_elements > 1 << 24; });
    batches.insert(own);
    for (const std::int64_t batch : batches) {
      std::optional<Program> trace;
      try {
        trace = traced(function, shapes_for(examples, batch));
      } catch (const Error&) {
        continue;  // The function itself does not take this size.
      }
      check_same_work(file, {&traces_[0], &traces_[1]}, *trace, batch);
    }
  }

  void write() {
    const ExportTrace& trace = traces_.front();
    const std::vector<Name> input_names = claim_all(options_.input_names, input_count_, "input");
    const std::vector<Name> output_names = claim_all(options_.output_names, trace.outputs.size(), "output");
    batched_name_ = input_names[batched_input_];
    for (current_ = 0; current_ < input_count_; ++current_) describe_value(*graph().add_input(), input_names[current_]);
    write_values(input_names);
    for (std::size_t i = 0; i < output_names.size(); ++i) {
      add("Identity", {names_[current_ = trace.outputs[i]]});
      last_node().set_output(0, output_names[i]);
      describe_value(*graph().add_output(), output_names[i]);
    }
    graph().set_name("pullback");
    model_.set_producer_name(std::string(own_producer));
    model_.set_ir_version(8);
    model_.add_opset_import()->set_version(17);
    write_model(file_, std::move(model_), constants_);
  }

  const Node& node() const override { return traces_.front().node(current_); }
  const std::vector<Name>& inputs() const override { return inputs_; }

  Name add(std::string_view type, const std::vector<Name>& inputs, const Settings& settings = {}) override {
    if (needs_stand_in_for_f64(node(), type)) return stand_in_for_f64(*this, type, inputs, settings);
    if (is_pooling_that_rounds_up(type, settings)) return pooling_that_rounds_up(*this, type, inputs[0], settings);
    return add_as_it_is(type, inputs, settings);
  }

  Name add_as_it_is(std::string_view type, const std::vector<Name>& inputs, const Settings& settings) override {
    ::onnx::NodeProto& added = *graph().add_node();
    // Two of these names are not ONNX's own, but stand for a mode or for a second result.
    added.set_op_type(std::string(type));
    if (type == "ScatterAdd") added.set_op_type("ScatterElements");
    if (type == "MaxPoolPositions") added.set_op_type("MaxPool");
    for (const Name& input : inputs) added.add_input(input);
    added.add_output(claim(type));
    if (type == "TopK" || type == "MaxPoolPositions") added.add_output(claim("Positions"));
    if (type == "ScatterAdd") add_attribute("reduction", Attribute::STRING).set_s("add");
    for (const auto& [name, value] : settings) {
      const auto* list = std::get_if<Integers>(&value);
      if (list != nullptr) {
        add_attribute(name, Attribute::INTS).mutable_ints()->Add(list->begin(), list->end());
      } else {
        add_attribute(name, Attribute::INT).set_i(std::get<std::int64_t>(value));
      }
    }
    return *added.output().rbegin();
  }

  Names add_with_graphs(std::string_view type, const Names& inputs, std::size_t outputs,
                        const std::vector<Subgraph>& graphs, const Settings& settings) override {
    std::vector<::onnx::GraphProto> written(graphs.size());
    for (std::size_t i = 0; i < graphs.size(); ++i) write_graph(graphs[i], written[i]);
    Names names{add_as_it_is(type, inputs, settings)};
    while (names.size() < outputs) last_node().add_output(names.emplace_back(claim(type)));
    for (std::size_t i = 0; i < graphs.size(); ++i)
      add_attribute(graphs[i].attribute, Attribute::GRAPH).mutable_g()->Swap(&written[i]);
    return names;
  }

  Names write_program(std::size_t which, const Names& arguments) override {
    std::deque<ExportTrace> inner;
    for (const ExportTrace& trace : traces_) {
      const Node& holder = trace.node(current_);
      inner.push_back(traced(*holder.op->programs(holder.attributes)[which]));
      check_same_ops(file_, inner.front(), inner.back());
    }
    const ModeGuard traces(traces_, std::move(inner));
    const ModeGuard stored(is_stored_, {});
    const ModeGuard names(names_, {});
    const ModeGuard results(results_, {});
    const ModeGuard current(current_, 0);
    const ModeGuard inputs(inputs_, {});
    write_values(arguments);
    Names outputs;
    for (const Program::Id id : traces_.front().outputs) outputs.push_back(names_[id]);
    return outputs;
  }

  Name cast(const Name& value, DType dtype) override {
    return add("Cast", {value}, {{"to", std::int64_t{onnx_type(dtype)}}});
  }
  Name number(double value) override { return constant(full({}, value, node().inputs().back()->dtype)); }

  Name integers(const std::function<Integers(const Node&)>& of) override {
    Integers slopes, offsets;
    for (std::size_t i = 0; i < of(node()).size(); ++i) {
      const AffineInBatch line = line_through([&](const Node& trial) { return of(trial)[i]; });
      slopes.push_back(line.slope);
      offsets.push_back(line.offset);
    }
    Name fixed = constant(tensor(offsets));
    if (slopes == Integers(slopes.size())) return fixed;
    return add("Add", {add("Mul", {batch_size(), constant(tensor(slopes))}), fixed});
  }

 private:
  using Attribute = ::onnx::AttributeProto;

  ::onnx::GraphProto& graph() { return *graph_; }
  ::onnx::NodeProto& last_node() { return *graph().mutable_node()->rbegin(); }

  void write_values(const Names& arguments) {
    const ExportTrace& trace = traces_.front();
    is_stored_ = stored_values(traces_);
    names_ = arguments;
    names_.resize(trace.size());
    const std::vector<bool> needed = needed_values(trace, is_stored_);
    for (current_ = arguments.size(); current_ < names_.size(); ++current_) {
      if (needed[current_] && names_[current_].empty()) names_[current_] = write_value();
    }
  }

  /// An output must be made by a node of the graph itself.
  void write_graph(const Subgraph& subgraph, ::onnx::GraphProto& written) {
    const ModeGuard inside(graph_, &written);
    const ModeGuard known_size(batch_size_, batch_size_);
    const auto declare = [](::onnx::ValueInfoProto& info, const Name& name, const std::pair<DType, std::size_t>& type) {
      info.set_name(name);
      auto& declared = *info.mutable_type()->mutable_tensor_type();
      declared.set_elem_type(onnx_type(type.first));
      auto& shape = *declared.mutable_shape();
      for (std::size_t axis = 0; axis < type.second; ++axis) shape.add_dim();
    };
    written.set_name(claim(subgraph.attribute));
    Names inputs;
    for (const auto& type : subgraph.inputs)
      declare(*written.add_input(), inputs.emplace_back(claim("argument")), type);
    const Names outputs = subgraph.write(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Name own = add_as_it_is("Identity", {outputs[i]}, {});
      declare(*written.add_output(), own, subgraph.outputs[i]);
    }
  }

  Attribute& add_attribute(const std::string& name, Attribute::AttributeType type) {
    Attribute& added = *last_node().add_attribute();
    added.set_name(name);
    added.set_type(type);
    return added;
  }

  std::vector<std::pair<Shape, DType>> shapes_for(const std::vector<Tensor>& examples, std::int64_t batch) const {
    std::vector<std::pair<Shape, DType>> shapes;
    for (const Tensor& example : examples) {
      Shape& shape = shapes.emplace_back(example.shape(), example.dtype()).first;
      if (const auto axis = batch_axes_[shapes.size() - 1]) shape.set(*axis, batch);
    }
    return shapes;
  }

  AffineInBatch line_through(const std::function<std::int64_t(const Node&)>& of) const {
    const std::int64_t first = of(node());
    const std::int64_t slope =
        traces_.size() == 1 ? 0 : (of(traces_[1].node(current_)) - first) / (trial_batches[1] - trial_batches[0]);
    for (std::size_t t = 0; t < traces_.size(); ++t) {
      if (of(traces_[t].node(current_)) != first + slope * (trial_batches[t] - trial_batches[0]))
        refuse_batch(file_, "a size or number does not grow in line with the batch");
    }
    return {slope, first - slope * trial_batches[0]};
  }

  const Name& batch_size() {
    const std::int64_t axis = *batch_axes_[batched_input_];
    if (batch_size_.empty()) batch_size_ = add("Shape", {batched_name_}, {{"start", axis}, {"end", axis + 1}});
    return batch_size_;
  }

  Name write_value() {
    const ExportTrace& trace = traces_.front();
    const auto id = static_cast<Program::Id>(current_);
    if (is_stored_[id]) return write_constant(*Borrowed(&trace.node(id)));
    if (const RecurrentNode* const whole = trace.node_that_gives(id)) {
      write_recurrent(*whole);
      return names_[id];
    }
    inputs_.clear();
    for (const Program::Id input : trace.inputs(id)) inputs_.push_back(names_[input]);
    if (trace.is_expanded(id)) return x();
    if (const std::optional<std::size_t> number = result_number(node())) return results_.at(x())[*number];
    if (is_tuple(node()) && has_export(*node().op)) {
      Names results = node().op->several->onnx(*this);
      Name first = results.front();
      results_.emplace(first, std::move(results));
      return first;
    }
    if (node().op->notation.form != Form::identity || node().op->derivative != nullptr) return write_op();
    Name detached = add("Identity", {write_op()});
    last_node().set_doc_string(std::string(detach_mark));
    return detached;
  }

  void write_recurrent(const RecurrentNode& whole) {
    std::vector<Name> inputs;
    for (const Program::Id input : whole.inputs) inputs.push_back(input != Program::absent ? names_[input] : "");
    if (Name& lengths = inputs[4]; !lengths.empty())
      lengths = add("Cast", {lengths}, {{"to", std::int64_t{::onnx::TensorProto::INT32}}});
    add(whole.type, inputs, whole.settings);
    ::onnx::NodeProto& added = last_node();
    while (added.output_size() < std::ssize(whole.results)) added.add_output(claim(whole.type));
    add_attribute("direction", Attribute::STRING).set_s(whole.is_reversed ? "reverse" : "forward");
    if (!whole.activation.empty()) add_attribute("activations", Attribute::STRINGS).add_strings(whole.activation);
    // Each result has an axis for the directions.
    for (int i = 0; const Program::Id result : whole.results) {
      names_[result] = add("Squeeze", {added.output(i), integer(i == 0 ? 1 : 0)});
      ++i;
    }
  }

  Name write_op() {
    const Op& op = *node().op;
    if (!has_export(op)) file_.refuse("the op ", op.name, " cannot be exported");
    // A product widens a half as it reads it.
    for (std::size_t i = 0; op.kind == OpKind::bilinear && i < inputs_.size(); ++i) {
      if (is_half(node().inputs()[i]->dtype)) inputs_[i] = cast(inputs_[i], node().dtype);
    }
    const auto applied = [&](std::vector<Name> operands) {
      const ModeGuard given(inputs_, std::move(operands));
      return op.onnx.write != nullptr ? op.onnx.write(*this) : add(op.onnx.type, inputs_);
    };
    if (op.kind == OpKind::bilinear) return product_with_selected_zeros(*this, applied);
    const auto written = [&] { return with_selected_zeros(*this, applied(inputs_)); };
    if (!op.onnx.needs_numbers || node().inputs().back()->dtype != boolean) return written();
    // The first of three is a condition.
    for (std::size_t i = inputs_.size() == 3 ? 1 : 0; i < inputs_.size(); ++i) inputs_[i] = cast(inputs_[i], f32);
    return cast(written(), node().dtype);
  }

  Name write_constant(const Tensor& value) {
    if (is_same_in_all(traces_, current_)) return constant(value);
    if (!node().literal) refuse_batch(file_, "the constant ", node(), " is random or follows the batch");
    const auto count = [&](const Node& trial) {
      const double number = literal_value(trial);
      if (number != std::trunc(number) || std::abs(number) > 0x1p53)
        refuse_batch(file_, "the number ", number, " follows the batch");
      return Integers{static_cast<std::int64_t>(number)};
    };
    return cast(add("Squeeze", {integers(count)}), node().dtype);
  }

  Name constant(const Tensor& value) {
    ::onnx::TensorProto& stored = *model_.mutable_graph()->add_initializer();
    stored.set_name(claim(value.name().empty() ? "constant" : value.name()));
    stored.set_data_type(onnx_type(value.dtype()));
    if (is_float(value.dtype())) stored.set_doc_string(std::string(mark_of(node_of(value))));
    for (const std::int64_t extent : value.shape()) stored.add_dims(extent);
    constants_.push_back(value);
    return stored.name();
  }

  void describe_value(::onnx::ValueInfoProto& info, const Name& name) const {
    info.set_name(name);
    auto& type = *info.mutable_type()->mutable_tensor_type();
    type.set_elem_type(onnx_type(node().dtype));
    auto& shape = *type.mutable_shape();
    for (std::size_t axis = 0; axis < node().rank(); ++axis) {
      const AffineInBatch line = line_through([&](const Node& trial) { return trial.extent(axis); });
      auto& extent = *shape.add_dim();
      if (line.slope == 0) extent.set_dim_value(line.offset);
      if (line.slope == 1 && line.offset == 0) extent.set_dim_param("batch");
    }
  }

  Name claim(std::string_view wanted) {
    Name name = printable(wanted);
    while (!taken_.insert(name).second) name = sentence(printable(wanted), "_", ++serial_);
    return name;
  }

  std::vector<Name> claim_all(const std::vector<std::string>& given, std::size_t count, const std::string& stem) {
    if (count == 0) file_.refuse("the function has no ", stem);
    if (!given.empty() && given.size() != count)
      file_.refuse(given.size(), " names were given for ", count, " ", stem, "s");
    std::vector<Name> names;
    for (std::size_t i = 0; i < count; ++i) {
      const Name usual = count == 1 ? stem : sentence(stem, i);
      const Name wanted = given.empty() ? usual : given[i];
      if (wanted.empty() || names.emplace_back(claim(wanted)) != wanted)
        file_.refuse("the name \"", printable(wanted), "\" is empty, repeated or not plain text");
    }
    return names;
  }

  const FileContext& file_;
  const onnx::Options& options_;
  std::size_t input_count_;
  AxisOfEachInput batch_axes_;
  std::size_t batched_input_ = 0;
  std::deque<ExportTrace> traces_;
  ::onnx::ModelProto model_;
  ::onnx::GraphProto* graph_ = model_.mutable_graph();  ///< The one that is being written.
  std::vector<Tensor> constants_;                       ///< The elements of each initializer.
  std::vector<bool> is_stored_;
  std::vector<Name> names_;
  std::size_t current_ = 0;
  std::vector<Name> inputs_;
  std::map<Name, Names> results_;  ///< Of each op with several, which goes by the name of its first.
  Name batched_name_;
  Name batch_size_;
  std::set<Name> taken_;
  std::size_t serial_ = 0;
};

}  // namespace

void onnx::write(const std::string& path, const TensorFunction& function, const std::vector<Tensor>& examples,
                 const Options& options) {
  const FileContext file{"onnx::write", path};
  Exporter(file, function, examples, options).write();
}

}  // namespace pullback
