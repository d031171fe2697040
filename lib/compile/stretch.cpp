#include "compile/stretch.hpp"

namespace pullback::detail {

void run_unplanned(Stretch& stretch) {
  auto& values = stretch.values;
  for (auto& value : values) value.count = value.held || value.input_count == 0 ? 1 : 0;
  for (auto id = static_cast<Id>(values.size()); id-- > 0;) {
    if (values[id].count == 0) continue;
    for (const Id input : stretch.input_ids(id)) ++values[input].count;
  }
  for (Id id = 0; id < values.size(); ++id) {
    if (values[id].count == 0 || values[id].input_count == 0) continue;
    compute(stretch.node(id), stretch.inputs(id));
    for (const Id input : stretch.input_ids(id)) {
      if (--values[input].count == 0) free_value(stretch.node(input));
    }
  }
}

}  // namespace pullback::detail
