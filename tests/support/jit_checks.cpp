#include "support/jit_checks.hpp"

#include "kernels/codegen/machine_code.hpp"

namespace pullback::test {

std::string expect_replays(const std::function<Tensors(const Tensors&)>& function,
                           const std::function<Tensors(int call)>& inputs, int calls) {
  static const std::function<Tensors(const Tensors&)>* current = nullptr;
  current = &function;
  std::string text;
  for (const bool machine_code : {false, true}) {
    SCOPED_TRACE(machine_code ? "with machine code" : "without machine code");
    const auto jitted = jit([](const Tensors& x) { return (*current)(x); }, {.machine_code = machine_code});
    for (int call = 0; call < calls; ++call) EXPECT_TRUE(same_bits(jitted(inputs(call)), function(inputs(call))));
    EXPECT_EQ(jitted.statistics().hits, calls - 1) << jitted;
    text = jitted.text();
  }
  return text;
}

bool has_machine_code() { return kernels::matched_vector_bytes() != 0; }

}  // namespace pullback::test
