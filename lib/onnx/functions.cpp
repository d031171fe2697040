// A call becomes a copy of the function's nodes. In the copy, the function's inputs have the names of the call's, every
// other value has a prefix that no other name has, and each reference to an attribute holds the call's value.
#include "onnx/functions.hpp"

#include <set>

#include "onnx/newer_fields.hpp"
#include "onnx/runtime/graph.hpp"
#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

using Nodes = google::protobuf::RepeatedPtrField<::onnx::NodeProto>;

struct Function {
  const ::onnx::FunctionProto* definition;
  std::vector<::onnx::AttributeProto> defaults;
};

/// Limits what is copied. A few functions that each call the next twice would otherwise fill the memory.
class CopyBudget {
 public:
  void spend(std::size_t bytes) {
    constexpr std::size_t overhead = 64;
    spent_ += bytes + overhead;
    if (spent_ > std::size_t{1} << 28) reject("the calls of its functions come to more than 256 MiB");
  }

 private:
  std::size_t spent_ = 0;
};

/// Turns a copy of a function's nodes into those of one call.
class CallBinding {
 public:
  CallBinding(const Function& function, const ::onnx::NodeProto& call, std::string prefix, CopyBudget& budget)
      : prefix_(std::move(prefix)), budget_(budget) {
    const ::onnx::FunctionProto& definition = *function.definition;
    if (call.input_size() > definition.input_size() || call.output_size() > definition.output_size())
      reject(describe_node(call.op_type(), call.name()), ": it has more inputs or outputs than the function");
    for (int i = 0; i < definition.input_size(); ++i)
      arguments_[definition.input(i)] = i < call.input_size() ? call.input(i) : "";
    for (const auto& attribute : function.defaults) attributes_[attribute.name()] = &attribute;
    for (const auto& attribute : call.attribute()) attributes_[attribute.name()] = &attribute;
  }

  std::string name_for(const std::string& inner) const {
    if (inner.empty()) return inner;
    const auto argument = arguments_.find(inner);
    std::string name = argument != arguments_.end() ? argument->second : prefix_ + inner;
    budget_.spend(name.size());
    return name;
  }

  void apply(::onnx::NodeProto& node) const {
    for (std::string& name : *node.mutable_input()) name = name_for(name);
    for (std::string& name : *node.mutable_output()) name = name_for(name);
    google::protobuf::RepeatedPtrField<::onnx::AttributeProto> bound;
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) apply(*attribute.mutable_g());
        bound.Add()->Swap(&attribute);
      } else if (const auto given = attributes_.find(attribute.ref_attr_name()); given != attributes_.end()) {
        budget_.spend(given->second->ByteSizeLong());
        ::onnx::AttributeProto& copy = *bound.Add();
        copy = *given->second;
        copy.set_name(attribute.name());
      }
    }
    node.mutable_attribute()->Swap(&bound);
  }

 private:
  void apply(::onnx::GraphProto& graph) const {
    for (auto* values : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
      for (auto& value : *values) value.set_name(name_for(value.name()));
    }
    for (auto& stored : *graph.mutable_initializer()) stored.set_name(name_for(stored.name()));
    for (auto& node : *graph.mutable_node()) apply(node);
  }

  std::string prefix_;
  CopyBudget& budget_;
  std::map<std::string, std::string> arguments_;
  std::map<std::string, const ::onnx::AttributeProto*> attributes_;
};

class Inliner {
 public:
  explicit Inliner(const ::onnx::ModelProto& model) {
    for (const auto& function : model.functions()) {
      const Key key{function.domain(), function.name(), overload_of(function)};
      functions_[key] = {&function, default_attributes_of(function)};
    }
    note_prefixes(model.graph());
  }

  void expand(Nodes& nodes, int depth) {
    if (depth > deepest) reject("its functions call themselves, or lie more than ", deepest, " deep");
    Nodes expanded;
    for (auto& node : nodes) {
      const auto function = functions_.find({node.domain(), node.op_type(), overload_of(node)});
      if (function != functions_.end()) {
        Nodes body = body_for(function->second, node);
        expand(body, depth + 1);
        for (auto& inner : body) expanded.Add()->Swap(&inner);
        continue;
      }
      for (auto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) expand(*attribute.mutable_g()->mutable_node(), depth + 1);
      }
      expanded.Add()->Swap(&node);
    }
    nodes.Swap(&expanded);
  }

 private:
  using Key = std::array<std::string, 3>;

  /// Protobuf reads messages 100 deep, and a graph within a node takes three of those levels.
  static constexpr int deepest = 30;

  void note_prefixes(const ::onnx::GraphProto& graph) {
    const auto note = [&](const std::string& name) { taken_prefixes_.insert(name.substr(0, name.find('/') + 1)); };
    for (const auto& input : graph.input()) note(input.name());
    for (const auto& stored : graph.initializer()) note(stored.name());
    for (const auto& node : graph.node()) {
      std::ranges::for_each(node.output(), note);
      for (const auto& attribute : node.attribute()) note_prefixes(attribute.g());
    }
  }

  std::string new_prefix() {
    std::string prefix;
    do {
      prefix = sentence("call", ++calls_, "/");
    } while (taken_prefixes_.contains(prefix));
    return prefix;
  }

  Nodes body_for(const Function& function, const ::onnx::NodeProto& call) {
    const std::string prefix = new_prefix();
    const CallBinding binding(function, call, prefix, budget_);
    budget_.spend(function.definition->ByteSizeLong());
    Nodes body = function.definition->node();
    for (auto& node : body) {
      binding.apply(node);
      node.set_name(sentence(prefix, call.op_type(), "/", node.name()));
      budget_.spend(node.name().size());
    }
    // An Identity serves even where the function returns one of its inputs, or one value twice.
    for (int i = 0; i < call.output_size(); ++i) {
      if (call.output(i).empty()) continue;
      ::onnx::NodeProto& returned = *body.Add();
      returned.set_op_type("Identity");
      returned.add_input(binding.name_for(function.definition->output(i)));
      returned.add_output(call.output(i));
    }
    return body;
  }

  std::map<Key, Function> functions_;
  std::set<std::string> taken_prefixes_;
  std::size_t calls_ = 0;
  CopyBudget budget_;
};

}  // namespace

void inline_functions(::onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  Inliner(model).expand(*model.mutable_graph()->mutable_node(), 0);
  // A function may use an operator set that the model does not. Where both do, ONNX has them mean the same.
  std::set<std::string> domains;
  for (const auto& imported : model.opset_import()) domains.insert(imported.domain());
  for (const auto& function : model.functions()) {
    for (const auto& imported : function.opset_import()) {
      if (domains.insert(imported.domain()).second) *model.add_opset_import() = imported;
    }
  }
  model.clear_functions();
}

}  // namespace pullback::detail::importing
