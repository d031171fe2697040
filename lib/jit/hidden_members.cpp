// The way out of a trace whose arguments or results cannot be seen in full.
#include <pullback/detail/jit_arguments.hpp>

#include "core/tracing.hpp"

namespace pullback::detail {

void give_up_on_hidden_members() {
  give_up_any_trace(
      "takes or returns a class that may have members which a replay could not see. Use a standard container, or a "
      "plain "
      "struct with the container as a member");
}

}  // namespace pullback::detail
