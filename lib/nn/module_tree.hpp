// A module's entries, and the walk over it and its descendants.
#pragma once

#include <atomic>
#include <functional>
#include <pullback/nn/activation.hpp>
#include <unordered_set>

#include "kernels/philox.hpp"
#include "nn/place.hpp"

namespace pullback::detail {

/// A module's own part. Each C++ object has one for life, and only the mode is shared with its copies.
struct ModuleTree final : Part {
  struct Mode final : Part {
    std::shared_ptr<Part> duplicate() const override { return std::make_shared<Mode>(*this); }
    bool is_training = true;
  };

  struct Entry {
    std::string name;
    EntryKind kind;
    std::shared_ptr<Place> place;
  };

  /// Is shown each part with its dotted name. A child comes before its own entries.
  using Visit = std::function<void(const std::string& name, EntryKind kind, const std::shared_ptr<Part>& part)>;

  static ModuleTree& of(const nn::Module& module) { return static_cast<ModuleTree&>(*module.member_.part()); }

  std::shared_ptr<Part> duplicate() const override;

  /// Gives this an heir for each of `other`'s entries, and its mode.
  void inherit(const ModuleTree& other);

  void walk(const Visit& visit, const std::string& prefix = "") const;
  bool& is_training() const { return static_cast<Mode&>(*mode.part()).is_training; }

  /// The cell of each parameter and buffer.
  nn::Module::Named<std::shared_ptr<Part>> named_cells() const;

  /// The mode of the module, under "", and those of its descendants.
  nn::Module::Named<bool*> named_modes() const;

  /// 128 bits that stand for which parts it and its descendants have, their modes, and what is frozen.
  kernels::RandomBits digest() const;

  std::vector<Entry> entries;
  std::unordered_set<std::string> names;
  Member mode;

  /// What the module last listed. Users hold references to these.
  std::tuple<nn::Module::Named<Parameter>, nn::Module::Named<nn::Buffer>, nn::Module::Named<nn::Generator>> lists;

 private:
  void digest_into(kernels::RandomBits& sum) const;

  // Threads that find it out of date all write the same.
  mutable std::array<std::atomic<std::uint64_t>, 2> digest_{};
  mutable std::atomic<std::uint64_t> digested_at_{0};
};

}  // namespace pullback::detail
