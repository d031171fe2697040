// Makes a module of a file, and a file of such a module.
#include "core/modes.hpp"
#include "onnx/runtime/graph.hpp"

namespace pullback::onnx {

using namespace detail;
using namespace detail::importing;

Model read(const std::string& path, const ReadOptions& options) {
  const FileContext file{"onnx::read", path};
  const ModeScope plain({});
  if (options.constant_weights && !options.also_parameters.empty())
    file.refuse("with constant_weights there are no parameters, so also_parameters must be empty");
  return naming_file(file, [&] {
    Graph graph = read_graph(file);
    options.constant_weights ? pack_constant_weights(graph) : assign_roles(graph, options.also_parameters);
    if (options.also_parameters.empty()) fuse_gelus(graph);  // Otherwise one of its numbers might be learned.
    schedule(graph);
    return Model(std::move(graph));
  });
}

void write(const std::string& path, const Model& model) {
  const NoGrad no_grad;
  write_graph({"onnx::write", path}, *model.graph_, model.stored_values());
}

}  // namespace pullback::onnx
