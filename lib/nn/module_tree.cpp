#include "nn/module_tree.hpp"

#include "core/failure.hpp"

namespace pullback::detail {

std::shared_ptr<Part> ModuleTree::duplicate() const {
  auto copy = std::make_shared<ModuleTree>();
  copy->inherit(*this);
  return copy;
}

void ModuleTree::inherit(const ModuleTree& other) {
  std::vector<Entry> heirs = other.entries;
  for (Entry& entry : heirs) entry.place = entry.place->heir_for(this);
  names = other.names;
  mode = other.mode;
  entries = std::move(heirs);
}

void ModuleTree::walk(const Visit& visit, const std::string& prefix) const {
  for (const auto& [name, kind, place] : entries) {
    std::shared_ptr<Part> part = place->part();
    if (part != nullptr && kind == EntryKind::activation) {
      const nn::Module* layer = static_cast<AnyFunction&>(*part).module();
      part = layer == nullptr ? nullptr : layer->member_.part();
    }
    if (part == nullptr) continue;
    const bool is_child = kind == EntryKind::module || kind == EntryKind::activation;
    visit(prefix + name, is_child ? EntryKind::module : kind, part);
    if (is_child) static_cast<const ModuleTree&>(*part).walk(visit, prefix + name + '.');
  }
}

nn::Module::Named<std::shared_ptr<Part>> ModuleTree::named_cells() const {
  nn::Module::Named<std::shared_ptr<Part>> cells;
  std::unordered_set<std::string> taken;
  walk([&](const std::string& name, EntryKind kind, const std::shared_ptr<Part>& part) {
    if (kind != EntryKind::parameter && kind != EntryKind::buffer) return;
    if (!taken.insert(name).second) fail("module", "two of its parts are named \"", name, "\"");
    cells.emplace_back(name, part);
  });
  return cells;
}

nn::Module::Named<bool*> ModuleTree::named_modes() const {
  nn::Module::Named<bool*> all{{"", &is_training()}};
  walk([&](const std::string& name, EntryKind kind, const std::shared_ptr<Part>& part) {
    if (kind == EntryKind::module) all.emplace_back(name, &static_cast<const ModuleTree&>(*part).is_training());
  });
  return all;
}

}  // namespace pullback::detail
