// Decides which ops run together.
//
// A group is open until something outside it reads one of its values. An op joins the open groups of its inputs. Since
// nothing has read an open group, it can run where its last op stood, and joining two can make no cycle.
#include <algorithm>

#include "backend/cpu/plan_graph.hpp"
#include "core/layout.hpp"

namespace pullback::detail {
namespace {

class Grouping {
 public:
  Grouping(const PlanGraph& program, bool gathers_small_ops)
      : program_(program), gathers_small_ops_(gathers_small_ops), group_of_(program.size(), no_id) {}

  std::vector<PlanStep> run() {
    for (Id id = 0; id < program_.size(); ++id) {
      if (!program_.is_op(id) || program_.is_view(id)) continue;
      if (is_small(id)) {
        gather(id);
      } else {
        place(id);
      }
    }
    // A group is filed under its last op, so they are in order already.
    std::erase_if(groups_, [](const Group& group) {
      return group.head == no_id && group.members.empty() && group.small_ops.empty();
    });
    std::vector<PlanStep> steps;
    steps.reserve(groups_.size());
    for (Group& group : groups_)
      steps.push_back(
          {.head = group.head, .members = std::move(group.members), .small_ops = std::move(group.small_ops)});
    return steps;
  }

 private:
  struct Group {
    Id head = no_id;
    std::vector<Id> members{}, small_ops{};
    bool open = true;
    bool has_sum = false;
  };

  bool is_total_sum(Id id) const {
    const Node& node = program_.node(id);
    return node.op->from_block_sums != nullptr && node.size == 1 && is_float(node.dtype);
  }

  /// Whether `id` can read `input` block by block, as it is made.
  bool can_follow(Id id, Id input) const {
    if (group_of_[input] == no_id || !groups_[group_of_[input]].open || is_total_sum(input)) return false;
    const Node& node = program_.node(id);
    const Node& source = program_.node(input);
    if (is_total_sum(id)) return source.size > 1 && source.layout == Layout::contiguous;
    return is_pointwise(*node.op) && node.size > 0 && node.shape == source.shape && have_same_layout(node, source);
  }

  /// Whether its arrays are so small that fusion, packing and threads have nothing to save.
  bool is_small(Id id) const {
    return gathers_small_ops_ && program_.node(id).size <= 512 &&
           std::ranges::none_of(program_.inputs(id),
                                [&](Id input) { return program_.node(input).size > 4096 || can_follow(id, input); });
  }

  /// No array is used twice within a step, so a run is kept short.
  void gather(Id id) {
    constexpr std::size_t longest_run = 2048;
    for (const Id input : program_.inputs(id)) {
      if (const Id source = group_of_[program_.base(input)]; source != no_id) groups_[source].open = false;
    }
    if (groups_.empty() || groups_.back().small_ops.size() % longest_run == 0) groups_.push_back({.open = false});
    groups_.back().small_ops.push_back(id);
  }

  void place(Id id) {
    std::vector<Id> inputs(program_.inputs(id).begin(), program_.inputs(id).end());
    for (const Id input : inputs) {
      if (const Id source = group_of_[program_.base(input)]; source != no_id && !can_follow(id, input))
        groups_[source].open = false;
    }
    const Node& node = program_.node(id);
    Group group{.has_sum = is_total_sum(id)};
    // The newest first: it is the likeliest to be in cache.
    std::ranges::sort(inputs, std::greater());
    for (const Id input : inputs) {
      if (can_follow(id, input)) absorb(group, groups_[group_of_[input]]);
    }
    if ((is_pointwise(*node.op) && node.size > 0) || !group.members.empty()) {
      group.members.push_back(id);
      std::ranges::sort(group.members);
    } else {
      const PatchKernel* patches = node.op->by_patches;
      const bool has_patches =
          patches != nullptr && node.size > 0 && patches->applies(node, program_.recorded.operands(id));
      group = {.head = id,
               .open = has_patches && (patches->takes_epilogue == nullptr || patches->takes_epilogue(node))};
    }
    const auto number = static_cast<Id>(groups_.size());
    if (group.head != no_id) group_of_[group.head] = number;
    for (const Id member : group.members) group_of_[member] = number;
    groups_.push_back(std::move(group));
  }

  /// A step has one head. Its patches do not line up with the blocks of a sum, so it has none of those.
  static void absorb(Group& group, Group& other) {
    const int heads = (group.head != no_id ? 1 : 0) + (other.head != no_id ? 1 : 0);
    const bool has_sum = group.has_sum || other.has_sum;
    if (heads + (has_sum ? 1 : 0) < 2 && group.members.size() + other.members.size() < Fusion::most_instructions) {
      group.head = std::min(group.head, std::exchange(other.head, no_id));
      group.has_sum = has_sum;
      group.members.insert(group.members.end(), other.members.begin(), other.members.end());
      other.members.clear();
    }
    other.open = false;
  }

  const PlanGraph& program_;
  bool gathers_small_ops_;
  std::vector<Group> groups_;
  std::vector<Id> group_of_;
};

}  // namespace

std::vector<PlanStep> group_ops(const PlanGraph& program, bool gathers_small_ops) {
  return Grouping(program, gathers_small_ops).run();
}

}  // namespace pullback::detail
