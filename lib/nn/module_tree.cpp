#include "nn/module_tree.hpp"

#include "core/failure.hpp"
#include "core/tracing.hpp"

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
  serial = new_serial();
  ++module_changes;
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

void ModuleTree::digest_into(kernels::RandomBits& sum) const {
  const auto add = [&](std::uint64_t word) { sum = kernels::philox(word, sum[0], sum[1]); };
  add(serial << 1 | (is_training() ? 1 : 0));
  for (const auto& [name, kind, place] : entries) {
    const std::shared_ptr<Part> part = place->part();
    add(part == nullptr ? 0 : part->serial);
    if (part == nullptr) continue;
    if (kind == EntryKind::parameter) add(kind_word(node_of(static_cast<const Cell&>(*part).value)));
    if (kind == EntryKind::module) static_cast<const ModuleTree&>(*part).digest_into(sum);
    const nn::Module* layer = kind == EntryKind::activation ? static_cast<AnyFunction&>(*part).module() : nullptr;
    if (layer != nullptr) of(*layer).digest_into(sum);
  }
}

kernels::RandomBits ModuleTree::digest() const {
  const std::uint64_t now = module_changes.load(std::memory_order_acquire);
  if (digested_at_.load(std::memory_order_acquire) != now) {
    kernels::RandomBits sum{};
    digest_into(sum);
    for (const std::size_t i : {0U, 1U}) digest_[i].store(sum[i], std::memory_order_relaxed);
    digested_at_.store(now, std::memory_order_release);
  }
  return {digest_[0].load(std::memory_order_relaxed), digest_[1].load(std::memory_order_relaxed)};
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
