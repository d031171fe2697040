// Makes a module of a file, lists what it stores, and makes a file of it again.
#include <ostream>

#include "core/modes.hpp"
#include "onnx/passes.hpp"
#include "onnx/roles.hpp"
#include "text/escape.hpp"
#include "text/text_table.hpp"

namespace pullback::onnx {

using namespace detail;
using namespace detail::importing;

namespace {

const char* name_of(Initializer::Role role) {
  switch (role) {
    case Initializer::Role::weight:
      return "weight";
    case Initializer::Role::fixed:
      return "fixed";
    case Initializer::Role::copy:
      return "tied";
    case Initializer::Role::buffer:
      return "buffer";
    case Initializer::Role::constant:
      break;
  }
  return "constant";
}

}  // namespace

Model::Model(Graph graph, Rng seed) {
  for (const Initializer& stored : graph.initializers) {
    if (stored.role == Initializer::Role::constant) continue;
    const Tensor value = std::exchange(graph.values[stored.id].tensor, {});
    if (!stored.is_parameter()) {
      buffers_.push_back(add_buffer(stored.name, value));
      continue;
    }
    parameters_.push_back(add_parameter(stored.name, value));
    if (stored.role != Initializer::Role::weight) parameters_.back().freeze();
  }
  if (draws_in(graph.body)) generator_ = add_generator("generator", seed);
  graph_ = std::make_shared<const Graph>(std::move(graph));
}

Model read(const std::string& path, const ReadOptions& options) {
  const FileContext file{"onnx::read", path};
  const ModeScope plain({});
  if (options.constant_weights && !options.also_parameters.empty())
    file.refuse("with constant_weights there are no parameters, so also_parameters must be empty");
  return naming_file(file, [&] {
    auto [graph, provenance] = read_graph(file, options.outputs);
    if (options.constant_weights) {
      pack_constant_weights(graph);
    } else {
      assign_roles(graph, provenance, options.also_parameters);
    }
    if (options.also_parameters.empty()) fuse_gelus(graph);  // Otherwise one of its numbers might be learned.
    schedule(graph);
    return Model(std::move(graph), Rng(options.seed));
  });
}

void write(const std::string& path, const Model& model) {
  const NoGrad no_grad;
  write_graph({"onnx::write", path}, *model.graph_, model.stored_values());
}

std::ostream& operator<<(std::ostream& stream, const Model& model) {
  const NoGrad no_grad;
  const PoolVector<Value> values = model.stored_values();
  TextRows rows{{"stored tensor", "type", "role", ""}};
  for (const Initializer& stored : model.graph_->initializers) {
    const Tensor& value = values[stored.id].tensor;
    std::string name = shortened(stored.name, 200);
    if (!stored.original_name.empty()) name += sentence(" (from ", shortened(stored.original_name, 200), ")");
    rows.push_back({name, sentence(value.dtype(), " ", value.shape()), name_of(stored.role), stored.remark});
  }
  return stream << text_table(rows, "llll");
}

}  // namespace pullback::onnx
