// A module's entries, and the walk over it and its descendants.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <pullback/nn/activation.hpp>
#include <unordered_set>

#include "core/setting.hpp"
#include "kernels/array/philox.hpp"
#include "nn/place.hpp"

namespace pullback::detail {

/// What `jit` must know of a module and its descendants. It stays true until one of them changes its parts or mode.
struct ModuleSummary {
  /// The bytes of a C++ object.
  struct Object {
    const void* address;
    std::size_t size;
    bool operator==(const Object&) const = default;
  };

  bool operator==(const ModuleSummary&) const = default;

  kernels::RandomBits digest{};  ///< Stands for which parts they have, their modes, and what is frozen.
  std::vector<Object> descendants;
  bool is_users_class = false;    ///< The library's own layers never change their members in a call.
  bool has_users_class = false;   ///< It or any descendant.
  bool has_unknown_size = false;  ///< A descendant of the user's is of another class than it was declared as.
  bool has_capturing_stage = false;
};

/// A module's own part. Each C++ object has one for life, and only the mode is shared with its copies.
struct ModuleTree final : Part {
  struct Mode final : Part {
    std::shared_ptr<Part> duplicate() const override { return std::make_shared<Mode>(*this); }
    Setting<bool> is_training{"a module's mode", true};
  };

  struct Entry {
    std::string name;
    EntryKind kind;
    std::shared_ptr<Place> place;
    DeclaredClass declared{};  ///< For a module.
  };

  /// Is shown each part with its dotted name. A child comes before its own entries.
  using Visit = std::function<void(const std::string& name, EntryKind kind, const std::shared_ptr<Part>& part)>;

  static ModuleTree& of(const nn::Module& module) { return static_cast<ModuleTree&>(*module.member_.part()); }

  std::shared_ptr<Part> duplicate() const override;

  /// Gives this a copy of each of `other`'s entries, and its mode.
  void inherit(const ModuleTree& other);

  void walk(const Visit& visit, const std::string& prefix = "") const;
  /// It is part of the module's signature.
  bool is_training() const { return own_mode().declared(); }
  Setting<bool>& own_mode() const { return static_cast<Mode&>(*mode.part()).is_training; }

  /// The cell of each parameter and buffer.
  nn::Module::Named<std::shared_ptr<Part>> named_cells() const;

  /// The mode of the module, under "", and those of its descendants.
  nn::Module::Named<Setting<bool>*> named_modes() const;

  /// The object must be alive. It is worked out again only after some module has changed.
  const ModuleSummary& summary() const {
    if (summarised_at_.load(std::memory_order_acquire) != module_changes.load(std::memory_order_acquire)) summarise();
    return summary_;
  }

  const nn::Module* object = nullptr;  ///< A place may keep the tree after this has gone.
  std::vector<Entry> entries;
  std::unordered_set<std::string> names;
  Member mode;

  /// What the module last listed. Users hold references to these.
  std::tuple<nn::Module::Named<Parameter>, nn::Module::Named<nn::Buffer>, nn::Module::Named<nn::Generator>> lists;

 private:
  void summarise() const;
  void add_to(ModuleSummary& summary) const;

  mutable std::mutex summary_mutex_;
  mutable ModuleSummary summary_;
  mutable std::atomic<std::uint64_t> summarised_at_{0};
};

}  // namespace pullback::detail
