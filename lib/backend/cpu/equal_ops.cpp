// Merges ops that must give the same result. It compares structure only: two constants that are equal now may differ
// on the next call.
#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <memory_resource>
#include <unordered_set>

#include "backend/cpu/plan_graph.hpp"

namespace pullback::detail {

std::size_t merge_equal_ops(PlanGraph& program) {
  const auto earliest = [&](Id id) { return program.same_as[id]; };
  const auto hash = [&](Id id) {
    std::size_t seed = boost::hash_value(program.node(id).attributes.words());
    boost::hash_combine(seed, program.node(id).op);
    for (const Id input : program.recorded.inputs(id)) boost::hash_combine(seed, earliest(input));
    return seed;
  };
  const auto equal = [&](Id a, Id b) {
    const Node& left = program.node(a);
    const Node& right = program.node(b);
    return left.op == right.op && left.attributes == right.attributes && left.shape == right.shape &&
           std::ranges::equal(program.recorded.inputs(a), program.recorded.inputs(b), {}, earliest, earliest);
  };
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_set<Id, decltype(hash), decltype(equal)> seen(program.size(), hash, equal, &memory);
  std::size_t merged = 0;
  for (Id id = 0; id < program.size(); ++id) {
    if (!program.is_op(id) || is_custom(program.node(id))) continue;
    const Id first = program.same_as[id] = *seen.insert(id).first;
    if (first == id) continue;
    if (program.is_live_output[id]) program.is_live_output[first] = true;
    program.graph.make_leaf(id);
    ++merged;
  }
  program.graph.redirect(program.same_as);
  return merged;
}

}  // namespace pullback::detail
