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

#include "core/cell.hpp"
#include "graph/tracer.hpp"
#include "onnx/batch_trials.hpp"
#include "onnx/model_file.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

::onnx::TensorProto::DataType onnx_type(DType dtype) {
  using Proto = ::onnx::TensorProto;
  switch (dtype) {
    case f32:
      return Proto::FLOAT;
    case f64:
      return Proto::DOUBLE;
    case i64:
      return Proto::INT64;
    case boolean:
      return Proto::BOOL;
    case bf16:
      return Proto::BFLOAT16;
    case f16:
      return Proto::FLOAT16;
  }
  refuse_dtype(dtype);
}

bool has_export(const Op& op) { return !op.onnx.type.empty() || op.onnx.write != nullptr; }

/// One call, as after eval(). What no input reaches is really computed.
Program traced(const TensorFunction& function, const std::vector<std::pair<Shape, DType>>& examples) {
  const ModeScope scope({.evaluating = true, .default_dtype = modes.default_dtype});
  Tracer tracer(Tracer::Unreached::computed, [](const Op& op) { return !has_export(op); });
  std::vector<Tensor> inputs;
  inputs.reserve(examples.size());
  for (const auto& [shape, dtype] : examples) inputs.push_back(tracer.argument(shape, dtype));
  Transaction undone;
  const std::vector<Tensor> outputs = function(inputs);
  for (const Tensor& output : outputs) node_of(output, "onnx");
  return std::move(tracer).finish(outputs);
}

/// A leaf is written as it is, and so is the result of an op that has no export, if no input reaches it.
bool is_constant(const Program& program, Program::Id id) {
  const Node& node = program.node(id);
  return program.is_leaf(id) || (!program.is_expanded(id) && !has_export(*node.op) && !is_symbolic(node));
}

/// slope · batch + offset
struct Line {
  std::int64_t slope, offset;
};

class Exporter final : public OnnxWriter {
 public:
  Exporter(const FileContext& file, const TensorFunction& function, const std::vector<Tensor>& examples,
           const onnx::Options& options)
      : file_(file), options_(options), input_count_(examples.size()) {
    const Tensor* batched = nullptr;
    std::int64_t own = 0, row_elements = 0;
    for (const Tensor& example : examples) {
      if (options.fixed_batch || example.rank() == 0) continue;
      if (options.batch_axis < 0 || options.batch_axis >= example.rank())
        file.refuse("there is no batch axis ", options.batch_axis, " in ", node_of(example));
      if (batched != nullptr && example.shape()[options.batch_axis] != own)
        refuse_batch(file, "the examples ", node_of(*batched), " and ", node_of(example),
                     " differ along the batch axis");
      batched = &example;
      batched_input_ = static_cast<std::size_t>(batched - examples.data());
      own = example.shape()[options.batch_axis];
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
    const Program& trace = traces_.front();
    const std::vector<Name> input_names = claim_all(options_.input_names, input_count_, "input");
    const std::vector<Name> output_names = claim_all(options_.output_names, trace.outputs.size(), "output");
    names_ = input_names;
    names_.resize(trace.size());
    for (current_ = 0; current_ < input_count_; ++current_) describe_value(*graph().add_input(), names_[current_]);
    for (const std::vector<bool> needed = trace.reached_from(trace.outputs, is_constant); current_ < names_.size();
         ++current_) {
      if (needed[current_]) names_[current_] = write_value();
    }
    for (std::size_t i = 0; i < output_names.size(); ++i) {
      add("Identity", {names_[current_ = trace.outputs[i]]});
      graph().mutable_node()->rbegin()->set_output(0, output_names[i]);
      describe_value(*graph().add_output(), output_names[i]);
    }
    graph().set_name("pullback");
    model_.set_producer_name("pullback");
    model_.set_ir_version(8);
    model_.add_opset_import()->set_version(17);
    write_model(file_, std::move(model_), constants_);
  }

  const Node& node() const override { return traces_.front().node(current_); }
  const std::vector<Name>& inputs() const override { return inputs_; }

  Name add(std::string_view type, const std::vector<Name>& inputs, const Settings& settings = {}) override {
    ::onnx::NodeProto& added = *graph().add_node();
    added.set_op_type(std::string(type));
    for (const Name& input : inputs) added.add_input(input);
    added.add_output(claim(type));
    if (type == "TopK") added.add_output(claim("TopKPositions"));
    for (const auto& [name, value] : settings) {
      ::onnx::AttributeProto& attribute = *added.add_attribute();
      attribute.set_name(name);
      const auto* list = std::get_if<Integers>(&value);
      attribute.set_type(list != nullptr ? ::onnx::AttributeProto::INTS : ::onnx::AttributeProto::INT);
      list != nullptr ? attribute.mutable_ints()->Add(list->begin(), list->end())
                      : attribute.set_i(std::get<std::int64_t>(value));
    }
    return *added.output().rbegin();
  }

  Name cast(const Name& value, DType dtype) override {
    return add("Cast", {value}, {{"to", std::int64_t{onnx_type(dtype)}}});
  }
  Name number(double value) override { return constant(full({}, value, node().inputs().back()->dtype)); }

  Name integers(const std::function<Integers(const Node&)>& of) override {
    Integers slopes, offsets;
    for (std::size_t i = 0; i < of(node()).size(); ++i) {
      const Line line = line_through([&](const Node& trial) { return of(trial)[i]; });
      slopes.push_back(line.slope);
      offsets.push_back(line.offset);
    }
    Name fixed = constant(tensor(offsets));
    if (slopes == Integers(slopes.size())) return fixed;
    return add("Add", {add("Mul", {batch_size(), constant(tensor(slopes))}), fixed});
  }

 private:
  ::onnx::GraphProto& graph() { return *model_.mutable_graph(); }

  std::vector<std::pair<Shape, DType>> shapes_for(const std::vector<Tensor>& examples, std::int64_t batch) const {
    std::vector<std::pair<Shape, DType>> shapes;
    for (const Tensor& example : examples) {
      Shape& shape = shapes.emplace_back(example.shape(), example.dtype()).first;
      if (!options_.fixed_batch && !shape.empty()) shape.set(options_.batch_axis, batch);
    }
    return shapes;
  }

  Line line_through(const std::function<std::int64_t(const Node&)>& of) const {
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
    if (batch_size_.empty())
      batch_size_ =
          add("Shape", {names_[batched_input_]}, {{"start", options_.batch_axis}, {"end", options_.batch_axis + 1}});
    return batch_size_;
  }

  Name write_value() {
    const Program& trace = traces_.front();
    if (is_constant(trace, static_cast<Program::Id>(current_))) return write_constant(*Borrowed(&trace.node(current_)));
    inputs_.clear();
    for (const Program::Id input : trace.inputs(current_)) inputs_.push_back(names_[input]);
    if (trace.is_expanded(current_)) return x();
    const Op& op = *node().op;
    if (!has_export(op)) file_.refuse("the op ", op.name, " cannot be exported");
    // A product widens a half as it reads it.
    for (std::size_t i = 0; op.kind == Kind::bilinear && i < inputs_.size(); ++i) {
      if (is_half(node().inputs()[i]->dtype)) inputs_[i] = cast(inputs_[i], node().dtype);
    }
    const auto written = [&] { return op.onnx.write != nullptr ? op.onnx.write(*this) : add(op.onnx.type, inputs_); };
    if (!op.onnx.needs_numbers || node().inputs().back()->dtype != boolean) return written();
    // The first of three is a condition.
    for (std::size_t i = inputs_.size() == 3 ? 1 : 0; i < inputs_.size(); ++i) inputs_[i] = cast(inputs_[i], f32);
    return cast(written(), node().dtype);
  }

  Name write_constant(const Tensor& value) {
    const auto is_same = [&](const Program& trace) {
      const Tensor other = *Borrowed(&trace.node(current_));
      return Access::node(other) == &node() ||
             (other.shape() == value.shape() && sum((other != value) & (value == value)).item() == 0);
    };
    if (std::ranges::all_of(traces_, is_same)) return constant(value);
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
    ::onnx::TensorProto& stored = *graph().add_initializer();
    stored.set_name(claim(value.name().empty() ? "constant" : value.name()));
    stored.set_data_type(onnx_type(value.dtype()));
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
      const Line line = line_through([&](const Node& trial) { return trial.extent(axis); });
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
      const Name wanted = !given.empty() ? given[i] : count == 1 ? stem : sentence(stem, i);
      if (wanted.empty() || names.emplace_back(claim(wanted)) != wanted)
        file_.refuse("the name \"", printable(wanted), "\" is empty, repeated or not plain text");
    }
    return names;
  }

  const FileContext& file_;
  const onnx::Options& options_;
  std::size_t input_count_;
  std::size_t batched_input_ = 0;
  std::deque<Program> traces_;
  ::onnx::ModelProto model_;
  std::vector<Tensor> constants_;  ///< The elements of each initializer.
  std::vector<Name> names_;
  std::size_t current_ = 0;
  std::vector<Name> inputs_;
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
