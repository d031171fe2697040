#include "io/named_tensors.hpp"

#include "core/failure.hpp"

namespace pullback::detail {

void check_same_entries(const NamedTensors& expected, const NamedTensors& given, std::string_view caller) {
  std::string faults;
  for (const auto& [name, want] : expected) {
    const auto found = given.find(name);
    if (found == given.end()) {
      faults += sentence("\n  missing: ", name);
    } else if (const Tensor& got = found->second; got.shape() != want.shape() || got.dtype() != want.dtype()) {
      faults += sentence("\n  mis-shaped: ", name, " is ", got.dtype(), " ", got.shape(), ", not ", want.dtype(), " ",
                         want.shape());
    }
  }
  for (const auto& entry : given) {
    if (!expected.contains(entry.first)) faults += sentence("\n  extra: ", entry.first);
  }
  if (!faults.empty()) fail(caller, "the entries do not match, so nothing was changed:", faults);
}

NamedTensors under(const NamedTensors& entries, const std::string& prefix) {
  NamedTensors found;
  for (auto entry = entries.lower_bound(prefix); entry != entries.end() && entry->first.starts_with(prefix); ++entry)
    found[entry->first.substr(prefix.size())] = entry->second;
  return found;
}

void add_under(NamedTensors& entries, const std::string& prefix, const NamedTensors& added) {
  for (const auto& [name, value] : added) entries[prefix + name] = value;
}

}  // namespace pullback::detail
