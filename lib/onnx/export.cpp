// Writes a function as an ONNX graph.
//
// It is traced at many sizes of its free axes. An extent or number that differs between those is computed in the file.
// An op's export could still fix one in an attribute, so the graph is written from each trial, and all must be the
// same.
#include <onnx/onnx_pb.h>

#include <cmath>
#include <optional>
#include <pullback/onnx.hpp>
#include <pullback/pullback.hpp>
#include <set>

#include "onnx/export_adjustments.hpp"
#include "onnx/export_trace.hpp"
#include "onnx/model_file.hpp"
#include "onnx/runtime/element_type.hpp"
#include "onnx/size_writer.hpp"
#include "onnx/stored_values.hpp"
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

class Exporter final : public NodeWriter {
 public:
  /// The ops are shown their nodes in trial number `lead`.
  Exporter(const FileContext& file, const ExportTrials& trials, std::size_t lead, const onnx::Options& options)
      : file_(file),
        trials_(trials),
        lead_(lead),
        traces_(&trials.traces()),
        sizes_(*this, trials, [this](const Integers& numbers) { return constant(tensor(numbers)); }) {
    const ExportTrace& trace = own_trace();
    const Names input_names = claim_all(options.input_names, trace.argument_count, "input");
    const Names output_names = claim_all(options.output_names, trace.outputs.size(), "output");
    sizes_.input_names = input_names;
    for (current_ = 0; current_ < input_names.size(); ++current_)
      describe_value(*graph().add_input(), input_names[current_]);
    write_values(input_names);
    for (std::size_t i = 0; i < output_names.size(); ++i) {
      current_ = trace.outputs[i];
      add_as_it_is("Identity", {names_[current_]}, {});
      last_node().set_output(0, output_names[i]);
      describe_value(*graph().add_output(), output_names[i]);
    }
  }

  bool has_same_graph(const Exporter& other) const {
    return model_.SerializeAsString() == other.model_.SerializeAsString() &&
           std::ranges::equal(constants_, other.constants_, are_same_constant);
  }

  void write() && {
    graph().set_name("pullback");
    model_.set_producer_name(std::string(own_producer));
    model_.set_ir_version(8);
    model_.add_opset_import()->set_version(17);
    write_model(file_, std::move(model_), constants_);
  }

  const Node& node() const override { return own_trace().node(current_); }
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
    TrialTraces inner;
    for (const ExportTrace& trace : *traces_) {
      const Node& holder = trace.node(current_);
      inner.push_back(traced(*holder.op->programs(holder.attributes)[which]));
    }
    const ModeGuard traces(traces_, &std::as_const(inner));
    const ModeGuard stored(is_stored_, {});
    const ModeGuard names(names_, {});
    const ModeGuard results(results_, {});
    const ModeGuard current(current_, 0);
    const ModeGuard inputs(inputs_, {});
    write_values(arguments);
    Names outputs;
    for (const Program::Id id : own_trace().outputs) outputs.push_back(names_[id]);
    return outputs;
  }

  Name cast(const Name& value, DType dtype) override {
    return add("Cast", {value}, {{"to", std::int64_t{onnx_type(dtype)}}});
  }
  Name number(double value) override { return constant(full({}, value, node().inputs().back()->dtype)); }

  Name integers(const std::function<Integers(const Node&)>& of) override {
    std::vector<Integers> lists;
    for (const ExportTrace& trace : *traces_) lists.push_back(of(trace.node(current_)));
    return sizes_.write(lists, *traces_, names_);
  }

 private:
  using Attribute = ::onnx::AttributeProto;

  const ExportTrace& own_trace() const { return (*traces_)[lead_]; }
  ::onnx::GraphProto& graph() { return *graph_; }
  ::onnx::NodeProto& last_node() { return *graph().mutable_node()->rbegin(); }

  void write_values(const Names& arguments) {
    const ExportTrace& trace = own_trace();
    is_stored_ = stored_values(*traces_);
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

  Name write_value() {
    const ExportTrace& trace = own_trace();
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
    if (is_same_in_all(*traces_, current_)) return constant(value);
    const FreeAxes& axes = trials_.axes();
    if (axes.count() == 0)
      file_.refuse("the constant ", node(), " differs from call to call, as a random draw does. Pass it as an input");
    if (!node().literal) {
      const std::optional<std::int64_t> step = step_of_range(*traces_, current_);
      if (!step) axes.refuse("the constant ", node(), " is random or follows ", axes.subject());
      return write_range(*step);
    }
    const auto count = [&](const Node& trial) {
      const double number = literal_value(trial);
      if (number != std::trunc(number) || std::abs(number) > 0x1p53)
        axes.refuse("the number ", number, " follows ", axes.subject());
      return Integers{static_cast<std::int64_t>(number)};
    };
    return cast(add("Squeeze", {integers(count)}), node().dtype);
  }

  Name write_range(std::int64_t step) {
    const Name count = add("Squeeze", {shape()});
    const Name places = add("Range", {constant(zeros({}, i64)), count, constant(ones({}, i64))});
    const Name steps = add("Mul", {places, integer(step)});
    std::vector<Integers> starts;
    for (const ExportTrace& trace : *traces_)
      starts.push_back({static_cast<std::int64_t>((*Borrowed(&trace.node(current_))).at({0}))});
    const Name start = sizes_.write(starts, *traces_, names_);
    return cast(add("Add", {steps, start}), node().dtype);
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
      const auto is_always = [&](const std::function<std::int64_t(std::size_t trial)>& size) {
        std::size_t trial = 0;
        return std::ranges::all_of(
            *traces_, [&](const Program& trace) { return trace.node(current_).extent(axis) == size(trial++); });
      };
      auto& extent = *shape.add_dim();
      if (is_always([&](std::size_t) { return node().extent(axis); })) extent.set_dim_value(node().extent(axis));
      for (std::size_t i = 0; i < trials_.axes().count(); ++i) {
        if (is_always([&](std::size_t trial) { return trials_.sizes(trial)[i]; }))
          extent.set_dim_param(trials_.axes()[i].name);
      }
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
  const ExportTrials& trials_;
  std::size_t lead_;
  const TrialTraces* traces_;  ///< Of the program that is being written.
  SizeWriter sizes_;
  ::onnx::ModelProto model_;
  ::onnx::GraphProto* graph_ = model_.mutable_graph();  ///< The one that is being written.
  std::vector<Tensor> constants_;                       ///< The elements of each initializer.
  std::vector<bool> is_stored_;
  std::vector<Name> names_;
  std::size_t current_ = 0;
  std::vector<Name> inputs_;
  std::map<Name, Names> results_;  ///< Of each op with several, which goes by the name of its first.
  std::set<Name> taken_;
  std::size_t serial_ = 0;
};

}  // namespace

void onnx::write(const std::string& path, const TensorFunction& function, const std::vector<Tensor>& examples,
                 const Options& options) {
  const FileContext file{"onnx::write", path};
  const FreeAxes axes(file, examples, options);
  const ExportTrials trials(axes, function, examples);
  Exporter exporter(file, trials, 0, options);
  for (std::size_t trial = 1; trial < trials.traces().size(); ++trial) {
    if (!exporter.has_same_graph(Exporter(file, trials, trial, options)))
      axes.refuse("an op, such as a pooling, would need other attributes at ", axes.text_of(trials.sizes(trial)));
  }
  std::move(exporter).write();
}

}  // namespace pullback
