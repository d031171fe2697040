// The counts and generators that the calls of a trace advance.
#pragma once

#include "core/cell.hpp"
#include "jit/trace.hpp"
#include "ops/random/random_keys.hpp"

namespace pullback::detail {

inline Rng& rng_of(const Trace::Generator& generator, const JitArguments& arguments) {
  return generator.argument != no_id ? *arguments.generators.items()[generator.argument] : *generator.of_module.lock();
}

/// Counts the steps and draws of so many calls. A negative number takes them back.
inline void count_calls(const Trace& trace, const JitArguments& arguments, std::int64_t calls) {
  for (const Trace::Count& count : trace.counts) *count.value += count.rise * calls;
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
