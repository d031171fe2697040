#include <pullback/nn/functional.hpp>
#include <unordered_set>

#include "core/cell.hpp"
#include "core/failure.hpp"
#include "core/substitutes.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

nn::State nn::trainable_state(const Module& module) {
  State state;
  std::unordered_set<const Cell*> seen;
  for (const auto& [name, parameter] : module.named_parameters()) {
    const Cell& cell = cell_of(parameter);
    if (cell.value.tracked() && seen.insert(&cell).second) state.emplace(name, parameter.value());
  }
  return state;
}

void detail::call_with_state(const nn::Module& module, const nn::State& state, const std::function<void()>& call) {
  Substitutes substitutes;
  std::unordered_set<std::string_view> used;
  const auto substitute = [&](const auto& entries) {
    for (const auto& [name, handle] : entries) {
      const auto given = state.find(name);
      if (given == state.end()) continue;
      used.insert(given->first);
      const Node& own = node_of(cell_of(handle).value);
      const Node& other = node_of(given->second, "functional_call");
      if (own.shape != other.shape || is_float(own.dtype) != is_float(other.dtype))
        fail("functional_call", printable(name), " is ", own.dtype, " ", own.shape, ", but was given ", other.dtype,
             " ", other.shape);
      if (!substitutes.add(Access::member(handle).part(), given->second))
        fail("functional_call", printable(name),
             " is shared with another entry, which was given another tensor. Give only one of them");
    }
  };
  substitute(module.named_parameters());
  substitute(module.named_buffers());
  for (const auto& entry : state) {
    if (!used.contains(entry.first))
      fail("functional_call", "the module has no parameter or buffer named ", printable(entry.first));
  }
  call();
}

}  // namespace pullback
