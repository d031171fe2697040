// A frame gives an address once to every value that lies in its arena or in a constant. Only what lies in a leaf or in
// an owned output can move, so only that is placed again for each run. Machine code reaches such values through the
// arrays that hold them, so those that no kernel touches are placed only if a guard fails and the kernels take over.
#include "backend/cpu/executable.hpp"

#include "base/float_traps.hpp"

namespace pullback::detail {
namespace {

/// Calls `visit(op, is_coded)` for each op of a step.
template <class Visit>
void for_each_op(const PlanStep& step, Visit visit) {
  if (step.head != no_id) visit(step.head, false);
  for (const Id id : step.members) visit(id, false);
  auto next = step.small_ops.begin();
  for (const CodeBlock& block : step.code_blocks) {
    for (std::uint32_t i = 0; i < block.ops; ++i) visit(*next++, block.code != CodeBlock::no_code);
  }
}

/// The first op of the code block that ends the plan, or `no_id` if a kernel ends it.
Id first_op_of_final_code(const Plan& plan) {
  if (plan.steps.empty() || plan.steps.back().code_blocks.empty()) return no_id;
  const PlanStep& step = plan.steps.back();
  const CodeBlock& block = step.code_blocks.back();
  if (block.code == CodeBlock::no_code) return no_id;
  return step.small_ops[step.small_ops.size() - block.ops];
}

}  // namespace

Executable::Nodes::Nodes(const Program& like) : storage(like.size()) {
  for (Id id = 0; id < like.size(); ++id) {
    const Node& original = like.node(id);
    Node& node = *new (&storage[id]) Node(like.is_leaf(id) ? nullptr : original.op, original.shape, original.dtype);
    copy_form(node, original);
    if (!like.is_leaf(id)) node.attributes = original.attributes;
    node.label = original.label;
    node.literal = original.literal;
    node.tracked = original.tracked;
    node.depth = original.depth;
  }
  program = like.on_nodes(storage.data());
}

Executable::Executable(const Program& traced, const PlanOptions& options) : nodes_(traced), constants_(traced.size()) {
  for (Id id = 0; id < traced.size(); ++id) {
    if (!options.is_constant[id]) continue;
    constants_[id] = *Borrowed(&traced.node(id));
    program().node(id).data = traced.node(id).data;
  }
  plan_ = make_plan(program(), options);
  homes_ = plan_.homes(traced.size());
  sort_placements();
  for (std::size_t place = 0; place < plan_.owned.size(); ++place) {
    if (program().node(plan_.owned[place]).size > 512) large_outputs_.push_back(place);
  }
  first_in_last_code_ = first_op_of_final_code(plan_);
  for (Id id = 0; id < traced.size(); ++id) {
    if (Label* const label = traced.node(id).label) labels_.push_back(label);
  }
  std::ranges::for_each(labels_, [](Label* label) { retain(label); });
}

Executable::~Executable() {
  std::ranges::for_each(labels_, [](Label* label) { release(label); });
}

void Executable::sort_placements() {
  std::vector<bool> meets_kernel(homes_.size());
  std::fill(meets_kernel.begin() + program().size(), meets_kernel.end(), true);
  last_step_.resize(program().size());
  for (std::uint32_t number = 1; const PlanStep& step : plan_.steps) {
    for_each_op(step, [&](Id op, bool is_coded) {
      last_step_[op] = step.small_ops.empty() ? number : 0;
      if (program().node(op).op->immediate) last_refusing_step_ = number;
      meets_kernel[op] = meets_kernel[op] || !is_coded;
      for (const Id input : program().inputs(op)) {
        meets_kernel[input] = meets_kernel[input] || !is_coded;
        if (const Id root = homes_[input].within; root != no_id && program().is_leaf(root)) last_step_[root] = number;
      }
    });
    for (const Fusion::Operand& operand : step.fusion.operands) meets_kernel[operand.id] = true;
    ++number;
  }
  for (const Placement& home : homes_) {
    if (home.within == no_id || home.within == home.id || constants_[home.within].defined()) continue;
    (meets_kernel[home.id] ? moving_ : moving_under_code_).push_back(home);
  }
}

Executable::Overwriting Executable::overwriting(Id next_value, Id leaf) const {
  const Id op = program().inputs(next_value)[0];
  const std::size_t replaced = update_of(program().node(op))->first_replaced + (next_value - op - 1);
  if (program().inputs(op)[replaced] != leaf) return Overwriting::never;
  if (std::ranges::any_of(program().outputs, [&](Id output) { return homes_[output].within == leaf; }))
    return Overwriting::never;
  if (first_in_last_code_ != no_id && op >= first_in_last_code_) return Overwriting::only_by_code;
  return last_step_[op] > last_refusing_step_ && last_step_[leaf] <= last_step_[op] ? Overwriting::by_kernel
                                                                                    : Overwriting::never;
}

bool Executable::has_own_array(Id output) const {
  return homes_[output].within == output &&
         std::ranges::count(program().outputs, output, [&](Id other) { return homes_[other].within; }) == 1;
}

std::size_t Executable::frame_bytes() const {
  return static_cast<std::size_t>(plan_.arena_bytes) + program().size() * (sizeof(Node) + 64);
}

std::size_t Executable::bytes() const {
  std::size_t bytes = bytes_of(plan_) + frame_bytes() + program().size() * sizeof(Placement);
  for (const Tensor& constant : constants_) {
    if (constant.defined()) bytes += static_cast<std::size_t>(constant.size() * width_of(constant.dtype()));
  }
  return bytes;
}

Executable::Frame::Frame(const Executable& executable)
    : executable_(executable),
      program_(executable.has_lent_nodes_.exchange(true) ? &own_nodes_.emplace(executable.program()).program
                                                         : &executable.program()),
      arena_(executable.plan_.arena_bytes),
      packed_(executable.plan_.packed_arrays),
      sources_(program_->size()),
      owned_(executable.plan_.owned.size()) {
  std::vector<Placement> fixed;
  for (const Placement& home : executable.homes_) {
    if (home.within != no_id && (home.within >= program_->size() || !executable.constants_[home.within].defined()))
      continue;
    if (home.within == home.id) {
      bind(home.id, node_of(executable.constants_[home.id]));
    } else {
      fixed.push_back(home);
    }
  }
  place(fixed);
}

void Executable::Frame::place(const std::vector<Placement>& placements) {
  for (const auto& [id, within, offset] : placements) {
    auto* const start = within == no_id ? arena_.data() : program_->node(within).elements<std::byte>();
    // An op that was merged into a dead one has no array, and needs none.
    if (start != nullptr)
      (id < program_->size() ? program_->node(id).data : packed_[id - program_->size()]) = start + offset;
  }
}

void Executable::Frame::run(Timing timing, kernels::Body<> before_kernels) {
  for (auto array = owned_.begin(); const Id id : executable_.plan_.owned) {
    if (!array->defined() || !is_sole_holder(*Access::node(*array)) || Access::node(*array)->consumers() > 0) {
      Tensor fresh = node_like(program_->node(id));
      allocate_value(node_of(fresh));
      bind(id, node_of(*array = std::move(fresh)));
    }
    ++array;
  }
  const kernels::NoFloatTraps quiet;
  run_on_set_arrays(timing, before_kernels);
}

void Executable::Frame::pack_ahead() {
  for (const PlanStep& step : executable_.plan_.steps) {
    if (!step.packs_ahead) continue;
    place(executable_.moving_);
    const Node& product = program_->node(step.head);
    product.op->by_patches->pack(product, program_->operands(step.head), packed_[step.packed - program_->size()]);
  }
}

void Executable::Frame::run_on_set_arrays(Timing timing, kernels::Body<> before_kernels) {
  if (!executable_.moving_.empty()) place(executable_.moving_);
  bool is_done = false;
  const auto place_the_rest = [&] {
    if (std::exchange(is_done, true)) return;
    before_kernels();
    place(executable_.moving_);
    place(executable_.moving_under_code_);
  };
  run_steps(executable_.plan_, *program_, arena_.data(), packed_.data(), timing, kernels::Body<>(place_the_rest));
}

Tensor Executable::Frame::output(Id id) const {
  const auto [same, root, offset] = executable_.homes_[id];
  if (root == id) return *Borrowed(sources_[id]);
  Tensor view = node_like(program_->node(id));
  share_value(node_of(view), *sources_[root], offset / width_of(view.dtype()));
  return view;
}

}  // namespace pullback::detail
