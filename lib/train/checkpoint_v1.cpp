// Brings a checkpoint of format version 1 to the current version.
#include <cmath>

#include "core/cell.hpp"
#include "pullback/pullback.hpp"
#include "train/checkpoint.hpp"

namespace pullback::detail {

NamedTensors from_version_1(NamedTensors entries, const TrainingState& state) {
  if (state.optimizer != nullptr) {
    NamedTensors renamed;
    const std::vector<std::string> names = entry_names(state);
    for (std::size_t i = 0; i < names.size(); ++i) {
      const std::string& name = names[i];
      if (!name.starts_with("parameter/")) continue;
      for (const char* prefix : {"", "best/"}) {
        if (const auto old = entries.extract(sentence(prefix, "parameter/", i))) renamed[prefix + name] = old.mapped();
      }
    }
    entries.merge(renamed);
  }
  const auto order = entries.find("fit/order");
  const auto starting = entries.extract("fit/starting_lr");
  if (order == entries.end() || order->second.rank() != 1 || !starting || !entries.contains("optimizer/lr"))
    return entries;
  // No batch was dropped, and epochs were counted from 0. The rate is NaN until the history has been gone through.
  order->second = concat({order->second, zeros({2}, i64)}, 0);
  entries["fit/rates"] = tensor({starting.mapped().item(), std::nan(""), entries.at("optimizer/lr").item()});
  return entries;
}

}  // namespace pullback::detail
