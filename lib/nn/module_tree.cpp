#include "nn/module_tree.hpp"

#include "core/failure.hpp"
#include "core/state_recorder.hpp"

namespace pullback::detail {
namespace {

/// By the name that g++ and clang give its class, which is much quicker to read than the one that users see.
bool is_users_class(const nn::Module& module) {
  const std::string_view name = typeid(module).name();
  return !name.starts_with("N8pullback2nn") && !name.starts_with("N8pullback4onnx");
}

void add_object(ModuleSummary& summary, const nn::Module& module, const DeclaredClass& declared) {
  const bool is_users = is_users_class(module);
  summary.has_users_class |= is_users;
  if (typeid(module) == *declared.type) {
    summary.descendants.push_back({dynamic_cast<const void*>(&module), declared.size});
  } else {
    summary.has_unknown_size |= is_users;
  }
}

}  // namespace

std::shared_ptr<Part> ModuleTree::duplicate() const {
  auto copy = std::make_shared<ModuleTree>();
  copy->inherit(*this);
  return copy;
}

void ModuleTree::inherit(const ModuleTree& other) {
  std::vector<Entry> copies = other.entries;
  for (Entry& entry : copies) entry.place = entry.place->copy_for(this);
  names = other.names;
  mode = other.mode;
  entries = std::move(copies);
  serial = new_serial();
  ++module_changes;
}

void ModuleTree::walk(const Visit& visit, const std::string& prefix) const {
  for (const auto& [name, kind, place, declared] : entries) {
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

void ModuleTree::add_to(ModuleSummary& summary) const {
  kernels::RandomBits& sum = summary.digest;
  const auto add = [&](std::uint64_t word) { sum = kernels::philox(word, sum[0], sum[1]); };
  add(serial << 1 | (is_training() ? 1 : 0));
  for (const auto& [name, kind, place, declared] : entries) {
    const std::shared_ptr<Part> part = place->part();
    add(part == nullptr ? 0 : part->serial);
    if (part == nullptr) continue;
    if (kind == EntryKind::parameter) add(kind_word(node_of(static_cast<const Cell&>(*part).value)));
    if (kind == EntryKind::module) {
      const auto& child = static_cast<const ModuleTree&>(*part);
      if (place->has_member()) add_object(summary, *child.object, declared);
      child.add_to(summary);
    }
    if (kind == EntryKind::activation) {
      auto& stage = static_cast<AnyFunction&>(*part);
      summary.has_capturing_stage |= stage.captures();
      if (const nn::Module* layer = stage.module()) {
        add_object(summary, *layer, stage.module_class());
        of(*layer).add_to(summary);
      }
    }
  }
}

// Other threads may be reading the summary if it was another module that changed. It is then not written.
void ModuleTree::summarise() const {
  const std::uint64_t now = module_changes.load(std::memory_order_acquire);
  ModuleSummary fresh;
  fresh.is_users_class = is_users_class(*object);
  fresh.has_users_class = fresh.is_users_class;
  add_to(fresh);
  const std::lock_guard lock(summary_mutex_);
  if (fresh != summary_) summary_ = std::move(fresh);
  summarised_at_.store(now, std::memory_order_release);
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

nn::Module::Named<Setting<bool>*> ModuleTree::named_modes() const {
  nn::Module::Named<Setting<bool>*> all{{"", &own_mode()}};
  walk([&](const std::string& name, EntryKind kind, const std::shared_ptr<Part>& part) {
    if (kind == EntryKind::module) all.emplace_back(name, &static_cast<const ModuleTree&>(*part).own_mode());
  });
  return all;
}

}  // namespace pullback::detail
