// Each step that a result or a guard needs becomes instructions on vectors, with one call in each lane. The function's
// own arithmetic is written as it stands. That of its derivatives may round in another way, so sums take in products,
// and a division by a constant becomes a product. The code refuses a call whose guard fails or whose result is not
// finite, and the tape then answers it.
#include "real/lowering.hpp"

#include "base/float_traps.hpp"
#include "ops/pointwise/pointwise.hpp"

namespace pullback::real::inner {
namespace {

using kernels::Code;
using kernels::Operation;

/// A narrow value is in both lanes of a 128-bit vector.
class Lowering {
 public:
  Lowering(const ScalarTrace& trace, std::span<const Place> roots, Place first_of_slopes, std::size_t lanes)
      : steps_(trace.steps),
        uses_(trace.uses_for(roots)),
        values_(steps_.size(), Code::none),
        first_of_slopes_(first_of_slopes),
        lanes_(lanes) {
    code.is_narrow = lanes == Routine::narrow;
  }

  /// False if the tape would be quicker. Code that outgrows the caches comes from memory at about an instruction a
  /// nanosecond, and a function such as `exp` is dozens of them, where the tape has one call.
  bool lower_all() {
    constexpr std::size_t cached_instructions = 1'000'000, instructions_a_step = 6;
    std::size_t affordable = 0;
    for (Place place = 0; place < steps_.size(); ++place) {
      if (uses_[place] == 0) continue;
      values_[place] = lower(place);
      affordable += lanes_ * instructions_a_step;
      if (code.instructions.size() > std::max(cached_instructions, affordable)) return false;
    }
    return true;
  }

  void guard(const ScalarTrace::Guard& guard) {
    Code::Value faults = values_[guard.truth];
    if (guard.holds) faults = add(Operation::and_not, faults, constant(std::bit_cast<double>(UINT64_MAX)));
    code.effects.push_back(add(Operation::refuse_any, faults));
  }

  void store(Place place, std::size_t vector) {
    // x − x has no bit set if x is finite.
    if (steps_[place].kind != ScalarTrace::Entry::Origin::constant || !std::isfinite(steps_[place].value))
      code.effects.push_back(add(Operation::refuse_any, add(Operation::subtract, values_[place], values_[place])));
    code.effects.push_back(
        code.add({Operation::store, false, !code.is_narrow, words(), {0, offset_of(vector), values_[place]}}));
  }

  Code code;

 private:
  std::uint8_t words() const { return static_cast<std::uint8_t>(2 * lanes_); }
  Code::Value offset_of(std::size_t vector) const { return static_cast<Code::Value>(vector * lanes_ * sizeof(double)); }

  Code::Value add(Operation operation, Code::Value a, Code::Value b = Code::none, Code::Value c = Code::none,
                  std::size_t setting = 0) {
    return code.add({operation, true, !code.is_narrow, static_cast<std::uint8_t>(setting), {a, b, c}});
  }

  Code::Value constant(double value) {
    return code.constant(std::bit_cast<Code::Words>(std::array{value, value, value, value}));
  }

  bool is(Place place, double value) const {
    return steps_[place].kind == ScalarTrace::Entry::Origin::constant && steps_[place].value == value;
  }

  /// Whether a step's code is one instruction of this kind, which serves nothing else.
  bool is_only(Place place, Operation operation) const {
    return place >= first_of_slopes_ && uses_[place] == 1 && code.instructions[values_[place]].operation == operation;
  }

  /// A sum of slopes, which takes in a product or a negation.
  Code::Value fused_sum(Place a, Place b) {
    const auto operands_of = [&](Place place) { return code.instructions[values_[place]].operands; };
    for (const auto& [term, other] : {std::pair(b, a), std::pair(a, b)}) {
      if (is_only(term, Operation::multiply))
        return add(Operation::multiply_add, operands_of(term)[0], operands_of(term)[1], values_[other]);
      if (is_only(term, Operation::bit_xor)) return add(Operation::subtract, values_[other], operands_of(term)[0]);
    }
    return add(Operation::add, values_[a], values_[b]);
  }

  /// The tensor op's own formula, or a call of its loop.
  Code::Value applied(const ScalarTrace::Entry& step, const std::array<Code::Value, 3>& x) {
    const detail::Op* const op = step.primitive->op();
    if (op != nullptr && op->formula != nullptr) {
      std::array<kernels::Elements, 3> operands;
      for (std::size_t i = 0; i < step.primitive->arity; ++i) {
        for (std::size_t lane = 0; lane < std::max<std::size_t>(lanes_, 2); ++lane)
          operands[i].push_back({kernels::Element::Source::lane, x[i], lane});
      }
      const auto formula = [&](std::span<const kernels::Bundle> bundles) { return op->formula(bundles, true); };
      return kernels::mapped(code, true, std::span(operands).first(step.primitive->arity), formula)[0].source;
    }
    const kernels::Loop loop = op != nullptr ? detail::loop_of(*op, f64) : step.primitive->loop;
    const auto number = static_cast<std::size_t>(std::ranges::find(code.callees, loop) - code.callees.begin());
    if (number == code.callees.size()) code.callees.push_back(loop);
    return add(Operation::call, x[0], x[1], x[2], number);
  }

  Code::Value lower(Place place) {
    const ScalarTrace::Entry& step = steps_[place];
    if (step.kind == ScalarTrace::Entry::Origin::constant) return constant(step.value);
    if (step.kind == ScalarTrace::Entry::Origin::input)
      return code.add({code.is_narrow ? Operation::load_one : Operation::load,
                       true,
                       !code.is_narrow,
                       words(),
                       {0, offset_of(step.places[0]), Code::none}});
    std::array x{Code::none, Code::none, Code::none};
    std::ranges::transform(step.operands(), x.begin(), [&](Place operand) { return values_[operand]; });
    const auto [a, b, c] = x;
    const bool is_slope = place >= first_of_slopes_;
    switch (is_slope ? step.primitive->quick_form : step.primitive->form) {
      case Form::same:
      case Form::detached:
        return a;
      case Form::add:
        return is_slope ? fused_sum(step.places[0], step.places[1]) : add(Operation::add, a, b);
      case Form::subtract:
        return add(Operation::subtract, a, b);
      case Form::multiply:
        return is(step.places[0], 1) ? b : add(Operation::multiply, a, b);
      case Form::divide:
        // A gradient need not round as the user's own division does.
        if (const ScalarTrace::Entry& divisor = steps_[step.places[1]];
            is_slope && divisor.kind == ScalarTrace::Entry::Origin::constant && std::isnormal(1 / divisor.value))
          return add(Operation::multiply, a, constant(1 / divisor.value));
        return add(Operation::divide, a, b);
      case Form::negate:
        return add(Operation::bit_xor, a, constant(-0.0));
      case Form::multiply_add:
        return add(Operation::multiply_add, a, b, c);
      case Form::less:
        return add(Operation::less, a, b);
      case Form::at_most:
        return add(Operation::less_or_equal, a, b);
      case Form::equal:
        return add(Operation::equal, a, b);
      case Form::choice:
        return add(Operation::select, c, b, a);
      case Form::power: {
        Code::Value power = a;
        for (int exponent = 1; exponent <= 4; ++exponent) {
          if (is(step.places[1], exponent)) return power;
          power = add(Operation::multiply, power, a);
        }
        break;
      }
      case Form::other:
        break;
    }
    return applied(step, x);
  }

  std::span<const ScalarTrace::Entry> steps_;
  detail::PoolVector<std::uint8_t> uses_;
  detail::PoolVector<Code::Value> values_;
  Place first_of_slopes_;
  std::size_t lanes_;
};

}  // namespace

std::unique_ptr<Routine> Routine::of(ScalarTrace& trace, std::span<const Traced> results, Place first_of_slopes,
                                     std::size_t lanes) {
  if (kernels::matched_vector_bytes() == 0) return nullptr;
  const kernels::NoFloatTraps masked;
  detail::PoolVector<Place> roots;
  for (const Traced& result : results) roots.push_back(trace.place_of(result));
  for (const ScalarTrace::Guard& guard : trace.guards) roots.push_back(guard.truth);
  Lowering lowering(trace, roots, first_of_slopes, lanes);
  if (!lowering.lower_all()) return nullptr;
  for (const ScalarTrace::Guard& guard : trace.guards) lowering.guard(guard);
  for (std::size_t i = 0; i < results.size(); ++i) lowering.store(roots[i], trace.inputs().size() + i);
  auto routine = std::make_unique<Routine>();
  routine->start_ = routine->machine_.add(lowering.code);
  return routine->machine_.seal(lowering.code) ? std::move(routine) : nullptr;
}

}  // namespace pullback::real::inner
