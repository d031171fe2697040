// Finds, for one call, the things that a trace reads and changes: variables, rates and generators.
#pragma once

#include "jit/trace.hpp"
#include "ops/random/random_keys.hpp"
#include "optim/access.hpp"

namespace pullback::detail {

inline optim::Slot& slot_at(const JitArguments& arguments, std::uint32_t optimizer, std::uint32_t slot) {
  return OptimizerAccess::slots(*arguments.optimizers.items()[optimizer])[slot];
}

inline Tensor& place_of(const Trace::Variable& v, const JitArguments& arguments) {
  return v.cell != nullptr ? v.cell->value : slot_at(arguments, v.optimizer, v.slot).buffers[v.buffer];
}

inline Rng& rng_of(const Trace::Generator& generator, const JitArguments& arguments) {
  return generator.argument != no_id ? *arguments.generators.items()[generator.argument] : *generator.of_module.lock();
}

/// Fills `coefficients` with those of the update.
inline void write_rates(const Trace::Rates& rates, const JitArguments& arguments, const Node& coefficients) {
  const FusedUpdate update = OptimizerAccess::fused_in(*arguments.optimizers.items()[rates.optimizer],
                                                       slot_at(arguments, rates.optimizer, rates.slot), rates.steps);
  with_float_type(coefficients.dtype, [&]<class T>(T) {
    std::ranges::transform(update.coefficients, coefficients.elements<T>(), [](double c) { return static_cast<T>(c); });
  });
}

/// Counts the steps and draws of so many calls. A negative number takes them back.
inline void count_calls(const Trace& trace, const JitArguments& arguments, std::int64_t calls) {
  for (const auto& [optimizer, slot, count] : trace.steps) slot_at(arguments, optimizer, slot).steps += count * calls;
  for (const Trace::Generator& generator : trace.generators) {
    if (generator.drawn == 0) continue;
    if (generator.argument == no_id && modes.transaction != nullptr)
      modes.transaction->note(generator.of_module.lock());
    Rng& rng = rng_of(generator, arguments);
    const auto [key, draws] = RngAccess::state(rng);
    rng.load_state({key, draws + generator.drawn * static_cast<std::uint64_t>(calls)});
  }
}

}  // namespace pullback::detail
