#include "transform/traced_function.hpp"

namespace pullback::detail {

FunctionTrace::FunctionTrace(std::string_view caller, const Tensors& stand_ins, Runs runs)
    : caller_(caller),
      stand_ins_(stand_ins),
      first_identity_(next_identity()),
      tracer_(runs == Runs::perhaps ? Tracer::Unreached::deferred : Tracer::Unreached::left_out),
      check_(std::bind_front(&FunctionTrace::check_pass, this)) {
  for (const Tensor& stand_in : stand_ins) {
    node_of(stand_in).tracked = stand_in.tracked() && modes.tracking;
    tracer_.add_argument(stand_in);
  }
  tracer_.on_assignment([caller] {
    fail(caller,
         "the function assigns to a parameter or buffer, which would happen only once, when it is traced. Return the "
         "value");
  });
  repetition_.emplace(caller, runs == Runs::many_times ? stand_ins[0] : Tensor());
}

// A stand-in is a leaf, though what it stands for may have been made from anything outside.
void FunctionTrace::check_pass(Node& root, Walk& walk, bool gives_constants) const {
  if (gives_constants) fail(caller_, "the function calls backward(), whose gradients a trace cannot hold. Use grad");
  PoolVector<Node*> tracked;
  for (const Tensor& stand_in : stand_ins_) {
    if (stand_in.tracked()) tracked.push_back(&node_of(stand_in));
  }
  for (const Walk::Entry& step : walk.steps()) {
    const Node& target = *step.node;
    const bool is_inside = target.identity() != 0 ? target.identity() >= first_identity_ : tracer_.has_made(target);
    if (!step.is_target || is_inside || !depends_on(root, tracked)) continue;
    fail(caller_, "the function takes a derivative by ", target,
         ", from outside, of something that was made from its arguments. ",
         "That would miss how they depend on it. For the partial derivative, write grad(f)(x)");
  }
}

Program FunctionTrace::finish(const Tensors& outputs, std::int64_t calls) {
  repetition_->finish(calls);
  return std::move(tracer_).finish_unlinked(outputs);
}

}  // namespace pullback::detail
