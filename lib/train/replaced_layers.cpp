#include "train/replaced_layers.hpp"

#include "optim/access.hpp"
#include "program/program.hpp"

namespace pullback::detail {

ReplacedLayers::ReplacedLayers(const optim::Optimizer& optimizer, const nn::Module* model)
    : optimizer_(optimizer), model_(model), optimizer_serial_(OptimizerAccess::state(optimizer).serial) {
  // An optimizer has three handles to each parameter: in its list, in its slot, and among its cells.
  constexpr long own_handles = 3;
  std::unordered_set<const Part*> in_model;
  if (model != nullptr) {
    for (const Parameter& parameter : model->parameters()) in_model.insert(&cell_of(parameter));
  }
  for (const Parameter& parameter : optimizer.parameters()) {
    const std::shared_ptr<Part>& cell = Access::member(parameter).part();
    if (cell.use_count() == own_handles || (model != nullptr && !in_model.contains(cell.get())))
      left_behind_.insert(cell.get());
  }
}

void ReplacedLayers::check(const Tensor& loss) {
  const std::uint64_t changes = module_changes.load(std::memory_order_relaxed);
  if (changes == checked_changes_ || !loss.defined() || !loss.tracked()) return;
  std::unordered_set<std::uint64_t> used;
  std::shared_ptr<Cell> newest_outsider;
  const Program graph = Program::capture(loss);
  for (Program::Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!is_parameter(node.identity())) continue;
    if (!node.tracked) {
      once_frozen_.insert(node.identity());
      continue;
    }
    used.insert(node.identity());
    std::shared_ptr<Cell> cell = node.label->cell.lock();
    if (cell == nullptr || !cell->is_in_module || OptimizerAccess::state(optimizer_).has(node.identity())) continue;
    if (newest_outsider == nullptr || cell->serial > newest_outsider->serial) newest_outsider = std::move(cell);
  }
  for (const Parameter& parameter : newest_outsider != nullptr ? optimizer_.parameters() : Parameters()) {
    const Cell& cell = cell_of(parameter);
    const Node& value = node_of(cell.value);
    if (!cell.is_in_module || used.contains(value.identity())) continue;
    const bool is_newer = newest_outsider->serial >= optimizer_serial_ &&
                          !once_frozen_.contains(node_of(newest_outsider->value).identity());
    const bool is_left_behind = left_behind_.contains(&cell);
    // The graph does not show whether a frozen one is used, so that needs both signs.
    const bool was_replaced = value.tracked ? is_newer || is_left_behind : is_newer && is_left_behind;
    if (!was_replaced) continue;
    fail("fit", "the loss uses ", node_of(newest_outsider->value), ", which the optimizer lacks, and does not use ",
         value,
         ", which it has. If a layer was replaced, make the optimizer afterwards, or give it the new layer with ",
         "add_group. If that layer is not meant to train, freeze() it");
  }
  if (newest_outsider != nullptr && model_ != nullptr) check_none_is_new(used);
  checked_changes_ = changes;
}

void ReplacedLayers::check_none_is_new(const std::unordered_set<std::uint64_t>& used) const {
  for (const auto& [name, parameter] : model_->named_parameters()) {
    const Cell& cell = cell_of(parameter);
    const std::uint64_t identity = node_of(cell.value).identity();
    if (cell.serial < optimizer_serial_ || !used.contains(identity) || OptimizerAccess::state(optimizer_).has(identity))
      continue;
    fail("fit", "the model's ", name,
         " is newer than the optimizer, which lacks it. Make the optimizer afterwards, or ",
         "give it the new layer with add_group. If that layer is not meant to train, freeze() it");
  }
}

}  // namespace pullback::detail
