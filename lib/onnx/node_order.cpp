#include "onnx/node_order.hpp"

#include <algorithm>
#include <map>
#include <vector>

namespace pullback::detail::importing {

namespace {

std::set<std::string> names_read_by(const ::onnx::NodeProto& node);

/// The values that a graph within a node takes from the graphs around it.
std::set<std::string> outer_names_of(const ::onnx::GraphProto& graph) {
  std::set<std::string> names;
  for (const auto& output : graph.output()) names.insert(output.name());
  for (const auto& node : graph.node()) names.merge(names_read_by(node));
  for (const auto& input : graph.input()) names.erase(input.name());
  for (const auto& stored : graph.initializer()) names.erase(stored.name());
  for (const auto& node : graph.node()) {
    for (const std::string& output : node.output()) names.erase(output);
  }
  return names;
}

std::set<std::string> names_read_by(const ::onnx::NodeProto& node) {
  std::set<std::string> names(node.input().begin(), node.input().end());
  for (const auto& attribute : node.attribute()) names.merge(outer_names_of(attribute.g()));
  names.erase("");
  return names;
}

/// The position of the node that gives each value. In a damaged file there may be several.
std::multimap<std::string, int> makers_in(const ::onnx::GraphProto& graph) {
  std::multimap<std::string, int> makers;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& output : graph.node(i).output()) makers.emplace(output, i);
  }
  return makers;
}

/// Kahn's algorithm, which here always takes the earliest node that is ready.
std::vector<int> dependency_order(const ::onnx::GraphProto& graph) {
  const std::multimap<std::string, int> makers = makers_in(graph);
  const auto count = static_cast<std::size_t>(graph.node_size());
  std::vector<std::vector<int>> readers(count);
  std::vector<int> awaited(count);
  std::set<int> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : names_read_by(graph.node(i))) {
      const auto maker = makers.find(name);
      if (maker == makers.end()) continue;
      readers[maker->second].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.insert(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    const int next = ready.extract(ready.begin()).value();
    order.push_back(next);
    for (const int reader : readers[next]) {
      if (--awaited[reader] == 0) ready.insert(reader);
    }
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    if (awaited[i] > 0) order.push_back(i);
  }
  return order;
}

}  // namespace

void sort_nodes(::onnx::GraphProto& graph) {
  google::protobuf::RepeatedPtrField<::onnx::NodeProto> sorted;
  for (const int position : dependency_order(graph)) sorted.Add()->Swap(graph.mutable_node(position));
  graph.mutable_node()->Swap(&sorted);
  for (auto& node : *graph.mutable_node()) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) sort_nodes(*attribute.mutable_g());
    }
  }
}

NeededValues::NeededValues(const ::onnx::GraphProto& graph) {
  const std::multimap<std::string, int> makers = makers_in(graph);
  std::vector<bool> is_visited(static_cast<std::size_t>(graph.node_size()));
  std::vector<std::string> waiting;
  for (const auto& output : graph.output()) waiting.push_back(output.name());
  while (!waiting.empty()) {
    const auto [name, is_new] = names_.insert(waiting.back());
    waiting.pop_back();
    if (!is_new) continue;
    const auto [first, last] = makers.equal_range(*name);
    for (auto maker = first; maker != last; ++maker) {
      if (is_visited[maker->second]) continue;
      is_visited[maker->second] = true;
      const std::set<std::string> read = names_read_by(graph.node(maker->second));
      waiting.insert(waiting.end(), read.begin(), read.end());
    }
  }
}

bool NeededValues::includes(const ::onnx::NodeProto& node) const {
  return std::ranges::any_of(node.output(), [&](const std::string& name) { return includes(name); });
}

}  // namespace pullback::detail::importing
