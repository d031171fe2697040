// Checks a model's message, numbers its values, and binds each node to its row of the table.
#include "onnx/graph_reader.hpp"

#include <ranges>
#include <set>

#include "onnx/functions.hpp"
#include "onnx/model_file.hpp"
#include "onnx/node_order.hpp"
#include "onnx/tensor_reader.hpp"
#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

using ::onnx::AttributeProto;
using ::onnx::GraphProto;
using ::onnx::NodeProto;

/// What operators mean after this one is not known yet.
constexpr std::int64_t newest_opset = 29;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }
std::string in_quotes(const std::string& name) { return sentence("\"", shortened(name, 200), "\""); }

void find_unsupported(const GraphProto& graph, std::int64_t opset, std::set<std::string>& names) {
  const NeededValues needed(graph);
  for (const NodeProto& node : graph.node()) {
    if (!needed.includes(node)) continue;
    const Operator* const row = find_operator(node.op_type());
    if (!is_standard(node.domain())) {
      names.insert(shortened(node.domain() + "." + node.op_type(), 80));
    } else if (row == nullptr) {
      if (!is_control_flow(node.op_type())) names.insert(shortened(node.op_type(), 80));
    } else if (opset < row->since) {
      names.insert(sentence(row->name, " before opset ", row->since));
    }
    for (const AttributeProto& attribute : node.attribute()) find_unsupported(attribute.g(), opset, names);
  }
}

/// The model's opset, once every operator that an output needs is known to have a row.
std::int64_t checked_opset(const ::onnx::ModelProto& model) {
  std::int64_t opset = 0;
  for (const auto& imported : model.opset_import()) opset = is_standard(imported.domain()) ? imported.version() : opset;
  std::set<std::string> unsupported;
  find_unsupported(model.graph(), opset > 0 ? opset : newest_opset, unsupported);
  std::string list;
  for (const std::string& name : unsupported) list += sentence(list.empty() ? "" : ", ", name);
  if (!unsupported.empty()) reject("these operators are not supported: ", shortened(list, 4000));
  if (opset < 1) reject("it names no opset, so it is truncated or not an ONNX model");
  if (opset > newest_opset) reject("opset ", opset, " is not supported: the newest known is ", newest_opset);
  return opset;
}

std::vector<std::string> inner_names_of(const GraphProto& graph) {
  std::vector<std::string> names;
  for (const NodeProto& node : graph.node()) names.insert(names.end(), node.output().begin(), node.output().end());
  std::erase(names, "");
  return names;
}

/// Each keeps what the file declares of it.
void replace_outputs(GraphProto& graph, const std::vector<std::string>& names, const std::vector<std::string>& known) {
  google::protobuf::RepeatedPtrField<::onnx::ValueInfoProto> outputs;
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) == 0)
      reject("no node gives a value named ", in_quotes(name), ". The model's inner_names() lists them");
    if (std::ranges::count(names, name) > 1) reject("the output ", in_quotes(name), " is asked for twice");
    ::onnx::ValueInfoProto& output = *outputs.Add();
    output.set_name(name);
    for (const auto* declared : {&graph.value_info(), &graph.output()}) {
      const auto found = std::ranges::find(*declared, name, &::onnx::ValueInfoProto::name);
      if (found != declared->end()) output = *found;
    }
  }
  graph.mutable_output()->Swap(&outputs);
}

class GraphReader {
 public:
  GraphReader(const FileContext& file, std::int64_t opset) : tensors_(file), opset_(opset) {
    graph_.path = file.path;
    graph_.values.emplace_back();
    provenance_.names.emplace_back();
  }

  ReadGraph read(GraphProto& main) && {
    scopes_.emplace_back();
    const NeededValues needed(main);
    std::set<std::string> unread;
    for (::onnx::TensorProto& stored : *main.mutable_initializer()) {
      if (!needed.includes(stored.name()) && !is_supported(stored)) {
        unread.insert(stored.name());
        continue;
      }
      Value value = tensors_.take(stored);
      graph_.initializers.push_back({stored.name(), define(stored.name(), std::move(value))});
      provenance_.descriptions[graph_.initializers.back().id] = stored.doc_string();
    }
    const std::size_t stored_count = graph_.values.size();
    for (const ::onnx::ValueInfoProto& input : main.input()) {
      const auto known = scopes_[0].find(input.name());
      if (known != scopes_[0].end() && known->second < stored_count) {
        graph_.optional_inputs.push_back(with_default(input, known->second));
        graph_.optional_input_ids.push_back(known->second);
      } else if (!unread.contains(input.name())) {
        add_input(input);
      }
    }
    graph_.body = read_body(main);
    for (const ::onnx::ValueInfoProto& output : main.output()) graph_.output_names.push_back(output.name());
    note_metadata(main);
    return {std::move(graph_), std::move(provenance_)};
  }

 private:
  void note_metadata(const GraphProto& main) {
    provenance_.of_graph = metadata_of(main);
    for (const auto* values : {&main.input(), &main.value_info()}) {
      for (const ::onnx::ValueInfoProto& info : *values) {
        const auto known = scopes_[0].find(info.name());
        if (known != scopes_[0].end() && provenance_.descriptions.contains(known->second))
          provenance_.of_initializers[known->second].merge(metadata_of(info));
      }
    }
  }

  ValueId define(const std::string& name, Value value = {}) {
    if (name.empty()) reject("a value has no name");
    if (!scopes_.back().emplace(name, graph_.values.size()).second) reject("two values are named ", in_quotes(name));
    graph_.values.push_back(std::move(value));
    provenance_.names.push_back(name);
    return graph_.values.size() - 1;
  }

  ValueId find(const std::string& name) const {
    for (const auto& scope : std::views::reverse(scopes_)) {
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
    }
    reject("nothing before its use gives the value ", in_quotes(name), ": it is missing, or it depends on itself");
  }

  static onnx::Input declared_input(const ::onnx::ValueInfoProto& info) {
    if (!info.type().has_tensor_type())
      reject("the input ", in_quotes(info.name()), " is no tensor. Sequences, maps and optionals are not supported");
    const auto& declared = info.type().tensor_type();
    const ElementType type = element_type_numbered(declared.elem_type());
    if (declared.shape().dim_size() > static_cast<int>(max_rank))
      reject("the input ", in_quotes(info.name()), " has more than ", max_rank, " axes");
    Integers shape;
    for (const auto& axis : declared.shape().dim())
      shape.push_back(axis.has_dim_value() && axis.dim_value() >= 0 ? axis.dim_value() : -1);
    return {info.name(), held_as(type), declared.has_shape() ? std::optional(shape) : std::nullopt};
  }

  /// Older files list all their weights as inputs, and may declare no type for them.
  onnx::Input with_default(const ::onnx::ValueInfoProto& info, ValueId stored) const {
    const ElementType type = graph_.values[stored].type;
    const bool is_declared = info.type().tensor_type().elem_type() == static_cast<std::int32_t>(type);
    return is_declared ? declared_input(info) : onnx::Input{info.name(), held_as(type), std::nullopt};
  }

  void add_input(const ::onnx::ValueInfoProto& info) {
    graph_.inputs.push_back(declared_input(info));
    const ElementType type = element_type_numbered(info.type().tensor_type().elem_type());
    graph_.input_ids.push_back(define(info.name(), {{}, type}));
  }

  Body read_body(GraphProto& graph) {
    if (graph.sparse_initializer_size() > 0) reject("sparse initializers are not supported");
    if (graph.output().empty()) reject("a graph has no outputs");
    const NeededValues needed(graph);
    const std::size_t depth = scopes_.size();
    Body body;
    for (NodeProto& node : *graph.mutable_node()) {
      // The main graph keeps the other nodes that it can read, since they too show what a stored tensor is for.
      const bool is_needed = needed.includes(node);
      if (!is_needed && (depth > 1 || !is_standard(node.domain()))) continue;
      try {
        GraphNode step = read_step(node);
        if (step.type == "Constant") {
          graph_.values[step.outputs[0]] = step.kernel({}).first;
        } else {
          provenance_.of_nodes[step.outputs[0]] = metadata_of(node);
          body.steps.push_back(std::move(step));
        }
      } catch (const Error& error) {
        if (is_needed) reject(describe_node(node.op_type(), node.name()), ": ", error.what());
        scopes_.resize(depth);
      }
    }
    for (const ::onnx::ValueInfoProto& output : graph.output()) body.outputs.push_back(find(output.name()));
    return body;
  }

  Body read_subgraph(NodeProto& node, const std::string& name, std::size_t inputs, int outputs) {
    const auto found = std::ranges::find(*node.mutable_attribute(), name, &AttributeProto::name);
    if (found == node.mutable_attribute()->end()) reject("it needs a ", name);
    GraphProto& graph = *found->mutable_g();
    if (static_cast<std::size_t>(graph.input_size()) != inputs || graph.output_size() != outputs)
      reject("the ", name, " must have ", inputs == 0 ? "no" : sentence(inputs), " inputs, and ", outputs, " outputs");
    scopes_.emplace_back();
    std::vector<ValueId> ids;
    for (const ::onnx::ValueInfoProto& input : graph.input()) ids.push_back(define(input.name()));
    for (::onnx::TensorProto& stored : *graph.mutable_initializer()) define(stored.name(), tensors_.copy(stored));
    Body body = read_body(graph);
    body.inputs = std::move(ids);
    scopes_.pop_back();
    return body;
  }

  void read_if(GraphNode& step, NodeProto& node) {
    if (node.attribute_size() != 2) reject("it needs a then_branch and an else_branch, and nothing else");
    for (const char* name : {"then_branch", "else_branch"})
      step.branches.push_back(read_subgraph(node, name, 0, node.output_size()));
  }

  void read_loop(GraphNode& step, NodeProto& node) {
    if (node.attribute_size() != 1) reject("it needs a body, and nothing else");
    if (node.output_size() + 2 < node.input_size()) reject("it must have an output for each state");
    step.branches = {read_subgraph(node, "body", step.inputs.size(), node.output_size() + 1)};
    // The body gives the condition and the states before its rows.
    const auto& outputs = node.attribute(0).g().output();
    for (int i = static_cast<int>(step.inputs.size()) - 1; i < outputs.size(); ++i)
      step.empty_stacks.push_back(empty_stack_of(outputs[i]));
  }

  /// With no row to go by, the type and shape are those that the body declares. An extent that it leaves open is 0.
  static Value empty_stack_of(const ::onnx::ValueInfoProto& row) {
    const auto& declared = row.type().tensor_type();
    const bool has_type = declared.elem_type() != ::onnx::TensorProto::UNDEFINED;
    const ElementType type = has_type ? element_type_numbered(declared.elem_type()) : ElementType::float32;
    Shape shape{0};
    for (const auto& axis : declared.shape().dim()) shape.push_back(std::max<std::int64_t>(axis.dim_value(), 0));
    return {zeros(shape, held_as(type)), type};
  }

  void read_scan(GraphNode& step, NodeProto& node) {
    NodeSettings settings = settings_of(node, 0);
    settings.attributes.erase("body");
    const auto sequences = settings.required<std::int64_t>("num_scan_inputs");
    const std::int64_t stacks =
        node.output_size() - (node.input_size() - std::clamp<std::int64_t>(sequences, 0, node.input_size()));
    if (sequences < 1 || sequences > node.input_size() || stacks < 0)
      reject("num_scan_inputs does not fit its inputs and outputs");
    const auto list = [&](const std::string& name, std::int64_t count) {
      Integers given = settings.take<Integers>(name).value_or(Integers());
      if (!given.empty() && std::ssize(given) != count)
        reject("the attribute ", name, " must have ", count, " entries");
      return given;
    };
    step.scan = {static_cast<std::size_t>(sequences), list("scan_input_axes", sequences),
                 list("scan_input_directions", sequences), list("scan_output_axes", stacks),
                 list("scan_output_directions", stacks)};
    refuse_unread(settings);
    step.branches = {read_subgraph(node, "body", step.inputs.size(), node.output_size())};
  }

  NodeSettings::Attribute read_attribute(AttributeProto& given) {
    switch (given.type()) {
      case AttributeProto::INT:
        return given.i();
      case AttributeProto::FLOAT:
        return double{given.f()};
      case AttributeProto::STRING:
        return given.s();
      case AttributeProto::INTS:
        return Integers(given.ints().begin(), given.ints().end());
      case AttributeProto::FLOATS:
        return std::vector<double>(given.floats().begin(), given.floats().end());
      case AttributeProto::STRINGS:
        return std::vector<std::string>(given.strings().begin(), given.strings().end());
      case AttributeProto::TENSOR:
        return tensors_.copy(*given.mutable_t());
      default:
        return {};
    }
  }

  NodeSettings settings_of(NodeProto& node, std::size_t outputs) {
    NodeSettings settings{.attributes = {}, .opset = opset_, .outputs = outputs};
    for (AttributeProto& given : *node.mutable_attribute()) {
      if (!settings.attributes.emplace(given.name(), read_attribute(given)).second)
        reject("the attribute ", in_quotes(given.name()), " is given twice");
    }
    return settings;
  }

  static void refuse_unread(const NodeSettings& settings) {
    if (!settings.attributes.empty())
      reject("the attribute ", shortened(settings.attributes.begin()->first, 80), " is not supported");
  }

  void bind(GraphNode& step, NodeProto& node, std::size_t outputs) {
    if (outputs > step.row->most_outputs) reject("output ", outputs - 1, " is not supported");
    NodeSettings settings = settings_of(node, outputs);
    step.kernel = step.row->bind(settings);
    if (step.type == "Identity" && node.doc_string() == detach_mark)
      step.kernel = [](const NodeInputs& x) { return x[0].detach(); };
    refuse_unread(settings);
  }

  /// A Loop may leave out its first two.
  static void check_inputs(const GraphNode& step) {
    const std::size_t optional = step.type == "Loop" ? 2 : 0;
    std::size_t least = std::max<std::size_t>(optional, 1);
    std::size_t most = step.type == "If" ? 1 : many;
    if (step.row != nullptr) {
      least = step.row->least_inputs;
      most = step.row->most_inputs;
    }
    const std::size_t count = step.inputs.size();
    if (count < least || count > most) reject("it cannot have ", count, " inputs");
    for (std::size_t i = optional; i < (most == many ? count : least); ++i) {
      if (step.inputs[i] == no_value) reject("input ", i, " is missing");
    }
  }

  GraphNode read_step(NodeProto& node) {
    GraphNode step{node.op_type(), node.name(), {}, {}, find_operator(node.op_type())};
    if (step.row == nullptr && !is_control_flow(step.type)) reject("it is not supported");
    if (step.type == "Scan" && opset_ < 9) reject("it is not supported before opset 9");
    for (const std::string& name : node.input()) step.inputs.push_back(name.empty() ? no_value : find(name));
    check_inputs(step);
    // The number of a Split's pieces counts those that have no name.
    int outputs = node.output_size();
    while (outputs > 0 && node.output(outputs - 1).empty() && step.type != "Split") --outputs;
    if (outputs == 0) reject("it has no outputs");
    if (step.row != nullptr) bind(step, node, static_cast<std::size_t>(outputs));
    if (step.type == "If") read_if(step, node);
    if (step.type == "Loop") read_loop(step, node);
    if (step.type == "Scan") read_scan(step, node);
    for (int i = 0; i < outputs; ++i)
      step.outputs.push_back(node.output(i).empty() ? no_value : define(node.output(i)));
    return step;
  }

  TensorReader tensors_;
  std::int64_t opset_;
  Graph graph_;
  Provenance provenance_;
  std::vector<std::map<std::string, ValueId>> scopes_;
};

}  // namespace

ReadGraph read_graph(const FileContext& file, const std::vector<std::string>& outputs) {
  ::onnx::ModelProto model = read_model(file);
  inline_functions(model);
  sort_nodes(*model.mutable_graph());
  std::vector<std::string> inner_names = inner_names_of(model.graph());
  if (!outputs.empty()) replace_outputs(*model.mutable_graph(), outputs, inner_names);
  ReadGraph read = GraphReader(file, checked_opset(model)).read(*model.mutable_graph());
  read.graph.inner_names = std::move(inner_names);
  read.graph.outline = model.SerializeAsString();
  read.provenance.producer = model.producer_name();
  return read;
}

void write_graph(const FileContext& file, const Graph& graph, std::span<const Value> values) {
  ::onnx::ModelProto model;
  if (!model.ParseFromString(graph.outline)) file.refuse("its graphs lie too deep within one another to be written");
  std::vector<Tensor> constants;
  auto read = graph.initializers.begin();
  for (const ::onnx::TensorProto& stored : model.graph().initializer()) {
    Tensor& elements = constants.emplace_back();
    if (read == graph.initializers.end() || read->name != stored.name()) continue;
    elements = values[read->id].tensor.to(held_as(values[read->id].type));
    ++read;
  }
  write_model(file, std::move(model), constants);
}

}  // namespace pullback::detail::importing
