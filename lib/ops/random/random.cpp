// Element i of a draw is a function of (key, draw, i) alone, so any number of threads makes the same tensor.

#include <cmath>
#include <numbers>
#include <numeric>
#include <pullback/random.hpp>

#include "base/parallel.hpp"
#include "core/layout.hpp"
#include "core/op.hpp"
#include "core/option_checks.hpp"
#include "kernels/array/normal.hpp"
#include "ops/network/dropout.hpp"
#include "ops/random/random_keys.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/selected_zeros.hpp"
#include "pullback/pullback.hpp"
#include "stablehlo/philox.hpp"
#include "stablehlo/sorting.hpp"

namespace pullback {

using namespace detail;

namespace {

using kernels::philox;
using Bits = kernels::RandomBits;

using kernels::unit;

/// Uniform on [0, bound). The bias is at most bound / 2⁶⁴.
std::uint64_t below(std::uint64_t bound, std::uint64_t bits) {
  __extension__ using Wide = unsigned __int128;
  return static_cast<std::uint64_t>(Wide{bits} * bound >> 64);
}

struct Draw {
  std::uint64_t dtype;
  std::uint64_t first = 0, bound = 0;  ///< Of integers.
};

std::uint64_t key_in(Inputs inputs) { return *inputs[0]->elements<std::uint64_t>(); }

/// Its one input is a key.
constexpr Op draw_op(std::string_view name, hlo::Value (*lowered)(const LoweredOp&),
                     void (*kernel)(const Node&, Inputs)) {
  return {.name = name,
          .shape = [](Node& result, Inputs) { result.dtype = static_cast<DType>(result.attributes.as<Draw>().dtype); },
          .kernel = kernel,
          .stablehlo = {.write = lowered}};
}

/// Unless `jit` is tracing, only a profile sees the op, and the draw is a constant like any other data.
Tensor drawn(const Op& op, const Shape& shape, Rng& rng, DType dtype, std::uint64_t first = 0,
             std::uint64_t bound = 0) {
  checked_size(shape, op.name);
  if (modes.is_noiseless) {
    const ModeGuard noisy(modes.is_noiseless, false);
    Rng fixed{0};
    return contiguous(broadcast_to(drawn(op, {}, fixed, dtype, first, bound), shape));
  }
  const Tensor key = RngAccess::key(rng);
  const ModeGuard unseen(modes.recorder, is_symbolic(node_of(key)) || !is_recorded() ? modes.recorder : nullptr);
  return run(op, std::array{&node_of(key)}, Attributes::of(Draw{static_cast<std::uint64_t>(dtype), first, bound}),
             &shape);
}

/// Two elements from each block of bits.
template <class T, class Element>
void fill_by_pairs(const Node& result, std::uint64_t key, Element element_from) {
  kernels::parallel_for((result.size + 1) / 2, 5 * static_cast<double>(result.size),
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t i = begin; i < end; ++i) {
                            const Bits bits = philox(key, 0, static_cast<std::uint64_t>(i));
                            result.elements<T>()[2 * i] = element_from(bits[0]);
                            if (2 * i + 1 < result.size) result.elements<T>()[2 * i + 1] = element_from(bits[1]);
                          }
                        });
}

/// The same on a device: the bits of each element.
hlo::Value lowered_bits(const LoweredOp& op) {
  const std::array<hlo::Value, 2> blocks = hlo::random_blocks(op.x[0], (op.node.size + 1) / 2);
  return hlo::interleaved({blocks[0], blocks[1]}, op.dims());
}

hlo::Value lowered_rand(const LoweredOp& op) { return hlo::unit(lowered_bits(op), op.scalar()); }

constexpr Op rand_op = draw_op("rand", lowered_rand, [](const Node& result, Inputs inputs) {
  with_float_type(result.dtype, [&]<class T>(T) {
    fill_by_pairs<T>(result, key_in(inputs), [](std::uint64_t bits) { return unit<T>(bits); });
  });
});

hlo::Value lowered_randn(const LoweredOp& op) {
  const std::array<hlo::Value, 2> blocks = hlo::random_blocks(op.x[0], (op.node.size + 1) / 2);
  const hlo::Value radius = hlo::sqrt(-2 * hlo::log(1 - hlo::unit(blocks[0], hlo::Scalar::f64)));
  const hlo::Value angle = 2 * std::numbers::pi * hlo::unit(blocks[1], hlo::Scalar::f64);
  const hlo::Values pair{radius * hlo::map("cosine", angle), radius * hlo::map("sine", angle)};
  return hlo::convert(hlo::interleaved(pair, op.dims()), op.scalar());
}

constexpr Op randn_op = draw_op("randn", lowered_randn, [](const Node& result, Inputs inputs) {
  with_float_type(result.dtype,
                  [&]<class T>(T) { kernels::draw_normal(key_in(inputs), result.size, result.elements<T>()); });
});

hlo::Value lowered_randint(const LoweredOp& op) {
  const auto range = op.node.attributes.as<Draw>();
  const hlo::Value first = hlo::from_bits(op.function(), hlo::Scalar::u64, range.first);
  const hlo::Value bound = hlo::from_bits(op.function(), hlo::Scalar::u64, range.bound);
  return hlo::bitcast(first + hlo::multiply_high(lowered_bits(op), bound), hlo::Scalar::i64);
}

constexpr Op randint_op = draw_op("randint", lowered_randint, [](const Node& result, Inputs inputs) {
  const auto range = result.attributes.as<Draw>();
  fill_by_pairs<std::uint64_t>(result, key_in(inputs),
                               [&](std::uint64_t bits) { return range.first + below(range.bound, bits); });
});

hlo::Value lowered_randperm(const LoweredOp& op) {
  const auto count = static_cast<double>(op.node.size);
  const hlo::Value turns = hlo::iota(op.function(), {hlo::Scalar::u64, op.dims()}, 0);
  const hlo::Value bits = hlo::philox(hlo::bitcast(op.x[0], hlo::Scalar::u64), turns, hlo::filled_like(turns, 0))[0];
  const hlo::Value places = hlo::convert(hlo::multiply_high(bits, count - turns), hlo::Scalar::i64);
  const auto swap = [&](hlo::Value turn, const hlo::Values& order) {
    const hlo::Value last = count - 1 - turn;
    const hlo::Value other = hlo::row_at(places, turn);
    const hlo::Value half_done = hlo::with_row_at(order[0], last, hlo::row_at(order[0], other));
    return hlo::Values{hlo::with_row_at(half_done, other, hlo::row_at(order[0], last))};
  };
  return hlo::repeat(op.node.size - 1, {hlo::iota(op.function(), op.type(), 0)}, swap).front();
}

// Not std::shuffle, whose order differs between standard libraries.
constexpr Op randperm_op = draw_op("randperm", lowered_randperm, [](const Node& result, Inputs inputs) {
  auto* order = result.elements<std::int64_t>();
  std::iota(order, order + result.size, 0);
  const auto count = static_cast<std::uint64_t>(result.size), key = key_in(inputs);
  for (std::uint64_t left = count; left > 1;) {
    // Places are drawn ahead, so that their misses overlap.
    std::array<std::uint64_t, 64> places;
    const std::size_t ahead = std::min<std::size_t>(places.size(), left - 1);
    for (std::size_t i = 0; i < ahead; ++i) {
      places[i] = below(left - i, philox(key, count - left + i, 0)[0]);
      kernels::prefetch(order + places[i]);
    }
    for (std::size_t i = 0; i < ahead; ++i) std::swap(order[--left], order[places[i]]);
  }
});

struct Choices {
  std::int64_t count, replacement;
};

void check_weights(const Node& node, const Attributes& attributes) {
  const auto [count, replacement] = attributes.as<Choices>();
  const std::int64_t classes = node.shape[-1], rows = extent_product(node, 0, node.rank() - 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::int64_t positive = 0;
    for (const double weight : std::span(node.elements<double>() + row * classes, static_cast<std::size_t>(classes))) {
      if (!(weight >= 0 && weight < HUGE_VAL))
        fail("multinomial", "a weight must be finite and not negative, but row ", row, " of ", node, " has ", weight);
      positive += weight > 0 ? 1 : 0;
    }
    if (positive < (replacement != 0 ? 1 : std::max<std::int64_t>(count, 1)))
      fail("multinomial", "row ", row, " of ", node, " has ", positive, " weights above 0, which is too few for ",
           count, replacement != 0 ? " draws" : " draws without replacement");
  }
}

hlo::Value are_weights(const LoweredOp& op) {
  const auto [count, replacement] = op.node.attributes.as<Choices>();
  const hlo::Value weights = op.x[0];
  const hlo::Value positive = hlo::sum(hlo::convert(weights > 0, hlo::Scalar::i64), {weights.rank() - 1});
  const std::int64_t least = replacement != 0 ? 1 : std::max<std::int64_t>(count, 1);
  return hlo::all((weights >= 0) & (weights < HUGE_VAL)) & (positive >= static_cast<double>(least));
}

// The inputs are running sums of the weights, and points on [0, 1).
constexpr Op multinomial_op{
    .name = "multinomial",
    .shape = [](Node& result, Inputs) { result.dtype = i64; },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const std::int64_t classes = inputs[0]->shape[-1], count = result.shape[-1];
          kernels::parallel_for(
              result.size, 30 * static_cast<double>(result.size), [&](std::int64_t begin, std::int64_t end) {
                for (std::int64_t i = begin; i < end; ++i) {
                  const double* const row = inputs[0]->elements<double>() + i / count * classes;
                  result.elements<std::int64_t>()[i] =
                      std::lower_bound(row, row + classes, (1 - inputs[1]->elements<double>()[i]) * row[classes - 1]) -
                      row;
                }
              });
        },
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const hlo::Value running = op.x[0];
                        const hlo::Value totals = hlo::slice(running, running.rank() - 1, running.extent(-1) - 1, 1);
                        return hlo::search_sorted(running, (1 - op.x[1]) * totals, false);
                      }},
};

template <class T>
void drop_elements(const Node& result, Inputs inputs) {
  const RowMajor values(*inputs[0]);
  const kernels::DropoutMask mask = dropout_mask(*inputs[1], *inputs[2]);
  const bool selects = result.attributes.as<bool>();
  const std::array<T, 2> factors{0, static_cast<T>(mask.gain())};
  const T* const x = values.elements<T>();
  T* const y = result.elements<T>();
  kernels::parallel_for(result.size, 2 * static_cast<double>(result.size), [&](std::int64_t begin, std::int64_t end) {
    // Indexed, since a branch on a random bit is slow.
    if (!selects)
      return mask.for_each(begin, end, [&](std::int64_t i, bool kept) { y[i] = x[i] * factors[kept ? 1 : 0]; });
    mask.for_each(begin, end, [&](std::int64_t i, bool kept) {
      y[i] = std::array{-T{0}, x[i] * factors[1]}[kept ? 1 : 0];
    });
  });
}

hlo::Value lowered_dropout(const LoweredOp& op) {
  const hlo::Value p = op.x[1];
  const hlo::Value threshold = hlo::convert(p * 0x1p32, hlo::Scalar::u64);
  hlo::Values quarters;
  for (const hlo::Value word : hlo::random_blocks(op.x[2], (op.node.size + 3) / 4)) {
    quarters.push_back((word & 0xFFFFFFFF) >= threshold);
    quarters.push_back((word >> 32) >= threshold);
  }
  const hlo::Value is_kept = hlo::interleaved(quarters, op.dims());
  const hlo::Value gain = hlo::convert(1 / (1 - p), op.scalar());
  if (op.node.attributes.as<bool>()) return hlo::select(is_kept, op.x[0] * gain, -0.0);
  return op.x[0] * hlo::select(is_kept, gain, hlo::hidden(op.number(0)));
}

// The rule draws the same mask again.
constexpr Op dropout_op{
    .name = "dropout",
    .notation = {.form = Form::linear, .text = "dropout(#0, #1)", .latex = "\\operatorname{dropout}(#0, #1)"},
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_float_type(result.dtype, [&]<class T>(T) { drop_elements<T>(result, inputs); });
        },
    .derivative = [](const RuleInputs& r) { return apply_dropout(r.g, r.x(1), r.x(2), true); },
    .reads = {reads_second | reads_third},
    .stablehlo = {.write = lowered_dropout},
};

void check_float(DType dtype, std::string_view caller) {
  if (dtype != f32 && dtype != f64) fail(caller, "the dtype must be f32 or f64, not ", dtype);
}

}  // namespace

Tensor rand(const Shape& shape, Rng& rng, DType dtype) {
  check_float(dtype, "rand");
  return drawn(use<rand_op>(), shape, rng, dtype);
}

Tensor randn(const Shape& shape, Rng& rng, DType dtype) {
  if (is_half(dtype)) return randn(shape, rng, f32).to(dtype);
  check_float(dtype, "randn");
  return drawn(use<randn_op>(), shape, rng, dtype);
}

Tensor multinomial(const Tensor& weights, Index count, Rng& rng, Flag replacement) {
  const Node& node = node_of(weights, "multinomial");
  if (node.rank() == 0 || count < 0)
    fail("multinomial", "needs weights [..., classes] and a count that is not negative, but got ", node, " and ",
         count);
  const Tensor wide = contiguous(weights.detach().to(f64));
  check_elements<check_weights, are_weights>(node_of(wide), Attributes::of(Choices{count, replacement ? 1 : 0}));
  Shape shape = node.shape;
  shape.set(-1, count);
  if (node.size == 0) return zeros(shape, i64);
  // Each class waits an exponential time at its own rate, and the first to arrive are drawn.
  if (!replacement && count > 1)
    return topk(where(wide > 0, log(wide) - log(-log1p(-rand(node.shape, rng, f64))), -HUGE_VAL), count).indices;
  const Tensor running = cumsum(wide / max(wide, -1, true), -1), points = rand(shape, rng, f64);
  return run(use<multinomial_op>(), std::array{&node_of(running), &node_of(points)}, {}, &shape);
}

Tensor randint(Index low, Index high, const Shape& shape, Rng& rng) {
  if (low >= high) fail("randint", "the range [", low, ", ", high, ") is empty");
  const auto first = static_cast<std::uint64_t>(low.value);
  return drawn(use<randint_op>(), shape, rng, i64, first, static_cast<std::uint64_t>(high.value) - first);
}

Tensor randperm(Index count, Rng& rng) { return drawn(use<randperm_op>(), {count}, rng, i64); }

std::array<Tensor, 2> detail::dropout_operands(double p, Rng& rng) {
  // 53 bits, so that equations, which hold numbers as doubles, keep the key whole.
  if (!modes.is_noiseless) return {convert(p, {f64, true}), RngAccess::key(rng, 11)};
  Rng fixed{0};
  return {convert(0.0, {f64, true}), RngAccess::key(fixed, 11)};
}

Tensor detail::apply_dropout(const Tensor& x, const Tensor& p, const Tensor& key, bool selects) {
  return set_selective(apply<dropout_op>(Attributes::of(selects), x, p, key), selects);
}

Tensor dropout(const Tensor& x, double p, Rng& rng) {
  check_share("dropout", "p", p);
  if (p == 0) return unchanged(x);
  const auto [share, key] = dropout_operands(p, rng);
  return apply_dropout(promote(x, Domain::floats, "dropout"), share, key, is_selective(x));
}

}  // namespace pullback
