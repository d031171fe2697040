// Who may read a node's saved values.
#pragma once

#include <thread>

#include "core/op.hpp"

namespace pullback::detail {

/// The right to read a node's saved values. Passes that keep the graph share it; one that releases them has it alone.
class Claim {
 public:
  Claim(Node& node, bool keep_graph, std::string_view caller) : node_(node), keep_graph_(keep_graph) {
    std::uint16_t readers = 0;
    while (
        !replace_count(node.readers, readers, keep_graph ? static_cast<std::uint16_t>(readers + 1) : Node::released)) {
      if (readers == Node::released) {
        fail(caller, "an earlier backward() released this graph, at ", node.op->name, " ", node,
             ". Pass {.keep_graph = true} to that call, compute the value again, or detach() what is carried between "
             "steps");
      }
      if (keep_graph) continue;
      readers = 0;
      std::this_thread::yield();
    }
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    if (keep_graph_) {
      count_down(node_.readers, 1);
    } else {
      release_saved(node_);
    }
  }

 private:
  Node& node_;
  bool keep_graph_;
};

}  // namespace pullback::detail
