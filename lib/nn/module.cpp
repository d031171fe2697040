#include <algorithm>
#include <pullback/nn.hpp>
#include <unordered_set>

#include "core/failure.hpp"
#include "core/leaf.hpp"

namespace pullback::nn {

using namespace detail;

Parameters Module::parameters() const {
  Parameters distinct;
  std::unordered_set<std::uint64_t> seen;
  for (const auto& [name, parameter] : parameters_) {
    if (seen.insert(node_of(Access::value(parameter)).identity()).second) distinct.push_back(parameter);
  }
  return distinct;
}

void Module::freeze() const {
  for (const auto& [name, parameter] : parameters_) parameter.freeze();
}

void Module::unfreeze() const {
  for (const auto& [name, parameter] : parameters_) parameter.unfreeze();
}

Parameter Module::add_parameter(const std::string& name, const Tensor& value) {
  return add_parameter(name, parameter(value, name));
}

Parameter Module::add_parameter(const std::string& name, const Parameter& parameter) {
  if (std::ranges::any_of(parameters_, [&](const auto& entry) { return entry.first == name; })) {
    fail("module", "two parameters are named \"", name, "\"");
  }
  return parameters_.emplace_back(name, parameter).second;
}

void Module::adopt(const std::string& name, const Module& child) {
  for (const auto& [inner_name, parameter] : child.parameters_) {
    const std::string path = sentence(name, ".", inner_name);
    add_parameter(path, parameter);
    // Errors and equations then tell one layer's "weight" from another's.
    if (parameter.name() == inner_name) rename(parameter, path);
  }
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor value = x;
  for (const Activation& stage : stages_) value = stage(value);
  return value;
}

}  // namespace pullback::nn
