// A module's values: reading, loading and converting them.

#include <unordered_map>

#include "core/cell.hpp"
#include "core/finite.hpp"
#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "core/state_recorder.hpp"
#include "io/stored_tensors.hpp"
#include "nn/module_tree.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

Tensor converted(const Tensor& value, DType dtype, const std::string& name, std::string_view caller) {
  if (!is_float(dtype) || !is_float(value.dtype()) || value.dtype() == dtype) return value;
  Tensor result = value.detach().to(dtype);
  if (!all_finite(result) && max((abs(result) == HUGE_VAL) & (abs(value) != HUGE_VAL)).item() != 0)
    fail(caller, name, " holds a number that is too large for ", dtype, ", so nothing was changed");
  return result;
}

/// Which given entry each of a module's is loaded from.
struct Matching {
  struct Match {
    std::string name, given;
    std::shared_ptr<Part> cell;
    bool is_tied = false;  ///< Another match has the same cell.
  };

  /// `given` has a tensor of the right shape and dtype for each name. Throws unless they fit the module.
  Matching(const Module& module, const NamedTensors& given, const LoadOptions& options) {
    const auto cells = ModuleTree::of(module).named_cells();
    std::unordered_map<const Part*, int> sources;
    NamedTensors expected, offered = under(given, options.prefix);
    for (const auto& [name, cell] : cells) {
      const auto found = offered.find(name);
      if (found == offered.end()) continue;
      matches.push_back({name, options.prefix + name, cell});
      ++sources[cell.get()];
      expected[name] = value_in(cell);
      if (is_float(found->second.dtype()) && is_float(value_in(cell).dtype()))
        found->second = stand_in(found->second.shape(), value_in(cell).dtype());
    }
    for (Match& match : matches) match.is_tied = sources[match.cell.get()] > 1;
    for (const auto& entry : given) {
      if (!entry.first.starts_with(options.prefix) || !expected.contains(entry.first.substr(options.prefix.size())))
        report.unused.push_back(entry.first);
    }
    const bool allows_gaps = options.partial && !matches.empty();
    if (allows_gaps) std::erase_if(offered, [&](const auto& entry) { return !expected.contains(entry.first); });
    for (const auto& [name, cell] : cells) {
      if (sources.contains(cell.get())) continue;
      report.missing.push_back(name);
      if (!allows_gaps) expected[name] = value_in(cell);
    }
    check_same_entries(
        expected, offered,
        options.prefix.empty() ? "load_state" : sentence("load_state: under the prefix \"", options.prefix, "\""));
  }

  static Tensor stand_in(const Shape& shape, DType dtype) { return broadcast_to(zeros({}, dtype), shape); }

  std::vector<Match> matches;
  LoadReport report;
};

/// Gives each match the value that `read` has for it, or none if one is refused.
void assign_all(const std::vector<Matching::Match>& matches, const std::function<Tensor(const std::string&)>& read) {
  std::unordered_map<const Part*, std::string> source_of;
  Transaction transaction;
  for (const auto& [name, given, cell, is_tied] : matches) {
    const Tensor value = converted(read(given), value_in(cell).dtype(), name, "load_state");
    if (source_of.emplace(cell.get(), name).second) {
      give_value(cell, value);
    } else if (const Tensor other = value_in(cell).detach();
               sum((value != other) & ((value == value) | (other == other))).item() != 0) {
      fail("load_state", source_of.at(cell.get()), " and ", name,
           " are tied, but their values differ, so nothing was changed");
    }
  }
  transaction.commit();
}

/// Whether it can be read again at will, and nothing can see the old value go.
bool can_overwrite(const Matching::Match& match, const StoredTensors::Entry& entry) {
  const Node& node = node_of(value_in(match.cell));
  return !match.is_tied && !entry.unpack && is_float(node.dtype) && is_float(entry.array.type.dtype(false)) &&
         may_load_over(node);
}

/// Reads an entry over a match's value. Without `writes`, it only throws if that would be refused.
void overwrite(const Matching::Match& match, const StoredTensors::Entry& entry, bool writes) {
  const Node& node = node_of(value_in(match.cell));
  const NextBytes next = entry.source->from(entry.offset);
  StoredArray piece = entry.array;
  if (piece.type.dtype(true) == node.dtype || piece.type.dtype(false) == node.dtype) {
    if (writes) piece.read_into(entry.source->file(), next, node);
    return;
  }
  for (std::int64_t first = 0; first < node.size; first += piece.shape[0]) {
    piece.shape = {std::min<std::int64_t>(node.size - first, 1 << 17)};
    const Tensor values = converted(piece.read(entry.source->file(), next, true), node.dtype, match.name, "load_state");
    if (writes)
      kernels::gather_all(source_of(node_of(values), piece.shape),
                          node.elements<std::byte>() + first * width_of(node.dtype));
  }
}

}  // namespace

State Module::state() const {
  State state;
  for (const auto& [name, cell] : ModuleTree::of(*this).named_cells()) state[name] = value_in(cell).detach();
  return state;
}

LoadReport Module::load_state(const State& state, const LoadOptions& options) const {
  const Matching matching(*this, state, options);
  assign_all(matching.matches, [&](const std::string& name) { return state.at(name); });
  return matching.report;
}

LoadReport Module::load_state(const io::TensorFile& file, const LoadOptions& options) const {
  NamedTensors given;
  for (const auto& [name, entry] : file.entries()) given[name] = Matching::stand_in(entry.shape, entry.dtype);
  const State own = file.unreadable().empty() ? State() : state();
  for (const auto& [name, reason] : file.unreadable()) {
    if (name.starts_with(options.prefix) && own.contains(name.substr(options.prefix.size()))) throw Error(reason);
    given[name] = zeros({});  // It is then an extra entry like any other.
  }
  const Matching matching(*this, given, options);
  const auto& stored = StoredTensors::of(file).entries;
  std::vector<Matching::Match> replaced, overwritten;
  for (const Matching::Match& match : matching.matches) {
    if (can_overwrite(match, stored.at(match.given))) {
      overwritten.push_back(match);
    } else {
      replaced.push_back(match);
    }
  }
  for (const Matching::Match& match : overwritten) overwrite(match, stored.at(match.given), false);
  assign_all(replaced, [&](const std::string& name) { return StoredTensors::read(stored.at(name), true); });
  for (const Matching::Match& match : overwritten) {
    overwrite(match, stored.at(match.given), true);
    const Node& node = node_of(value_in(match.cell));
    if (is_parameter(node.identity())) ++node.label->version;
  }
  return matching.report;
}

void Module::to(DType dtype) const {
  if (!is_float(dtype)) fail("to", "a module's dtype must be a float, not ", dtype);
  Transaction transaction;
  for (const auto& [name, cell] : ModuleTree::of(*this).named_cells()) {
    const Node& node = node_of(value_in(cell));
    const DType own = is_parameter(node.identity()) ? dtype : widened(dtype);  // Buffers go on being updated.
    if (!is_float(node.dtype) || node.dtype == own || node.has(trait::weak)) continue;
    note_side_effect("freezes, unfreezes or converts a parameter");
    give_value(cell, converted(value_in(cell), own, name, "to"));
  }
  transaction.commit();
}

}  // namespace pullback::nn
