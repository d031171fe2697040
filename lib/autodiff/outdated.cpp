#include "autodiff/outdated.hpp"

namespace pullback::detail {

void refuse_outdated(const Node& parameter, std::string_view caller) {
  fail(
      caller, "the loss was computed from an outdated snapshot of ", parameter,
      ", so updates would never reach it. A Tensor that was made from a Parameter keeps the value of that moment. Keep "
      "the Parameter and use it in each step, or detach() the old value if it is meant");
}

void note_kept(Walk& walk, Traits of_ops) {
  for (const Walk::Entry& step : walk.steps())
    step.node->add(step.node->input_count > 0 ? of_ops : trait::under_kept_graph);
}

}  // namespace pullback::detail
