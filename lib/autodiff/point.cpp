#include "autodiff/backward.hpp"
#include "ops/shapes/views.hpp"

namespace pullback::detail {

Point::Point(const Tensor& x) : copy_(depend(x, x)), follows_another_(copy_.tracked()) {
  node_of(copy_).tracked = true;
  node_of(copy_).remove(trait::weak | trait::selective);
}

bool Point::is_not_the_only_source_of(const Tensor& y) const {
  if (follows_another_) return true;
  NodeMap seen;
  for (PoolVector<const Node*> waiting{&node_of(y)}; !waiting.empty();) {
    const Node& node = *waiting.back();
    waiting.pop_back();
    if (!node.tracked || &node == &node_of(copy_)) continue;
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
