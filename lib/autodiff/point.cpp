#include <algorithm>

#include "autodiff/backward.hpp"
#include "ops/shapes/views.hpp"

namespace pullback::detail {

Point::Point(const Tensor& x) : copy_(depend(x, x)), follows_another_(copy_.tracked()) {
  node_of(copy_).tracked = true;
  node_of(copy_).remove(trait::weak | trait::selective);
}

bool has_other_source(Inputs results, Inputs points) {
  NodeMap seen;
  for (PoolVector<const Node*> waiting(results.begin(), results.end()); !waiting.empty();) {
    const Node& node = *waiting.back();
    waiting.pop_back();
    if (!node.tracked) continue;
    if (node.input_count == 0 && std::ranges::count(points, &node) > 0) continue;
    if (node.input_count == 0) return true;
    if (node.consumers() > 1) {
      if (seen.find(&node) != NodeMap::absent) continue;
      seen.insert(&node, 0);
    }
    waiting.insert(waiting.end(), node.inputs().begin(), node.inputs().end());
  }
  return false;
}

}  // namespace pullback::detail
