// Element i of a draw is a function of (key, draw, i) alone, so any number of threads makes the same tensor.

#include <cmath>
#include <numbers>
#include <numeric>
#include <pullback/random.hpp>

#include "core/cell.hpp"
#include "core/layout.hpp"
#include "core/op.hpp"
#include "core/settings.hpp"
#include "kernels/normal.hpp"
#include "kernels/parallel.hpp"
#include "ops/dropout.hpp"
#include "ops/promotion.hpp"
#include "ops/selected_zeros.hpp"
#include "ops/views.hpp"
#include "pullback/pullback.hpp"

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

/// Fills a tensor, two elements from each block of bits.
template <class T, class Pair>
Tensor draw(const Shape& shape, Rng& rng, std::string_view caller, Pair pair_from) {
  Tensor result = uninitialised(shape, dtype_of<T>, caller);
  const Node& node = node_of(result);
  const std::uint64_t key = rng();
  kernels::parallel_for((node.size + 1) / 2, 5 * static_cast<double>(node.size),
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t i = begin; i < end; ++i) {
                            const std::array<T, 2> pair = pair_from(philox(key, 0, static_cast<std::uint64_t>(i)));
                            node.elements<T>()[2 * i] = pair[0];
                            if (2 * i + 1 < node.size) node.elements<T>()[2 * i + 1] = pair[1];
                          }
                        });
  return result;
}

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
};

void check_float(DType dtype, std::string_view caller) {
  if (dtype != f32 && dtype != f64) fail(caller, "the dtype must be f32 or f64, not ", dtype);
}

}  // namespace

Rng::Rng(std::uint64_t seed) : key_(seed), made_in_(modes.saved_state != nullptr ? modes.saved_state->call : 0) {}

void Rng::check_saved() const {
  const SavedState* saved = modes.saved_state;
  if (saved != nullptr && saved->call != made_in_) saved->check(this, SavedState::Kind::generator);
}

std::uint64_t Rng::operator()() {
  check_saved();
  return philox(key_, draws_++, 0)[0];
}

void Rng::load_state(const std::array<std::uint64_t, 2>& state) {
  check_saved();
  key_ = state[0];
  draws_ = state[1];
}

// Draws use the first word of a block and splits the second, so they never meet.
Rng Rng::split(std::uint64_t index) const { return Rng(philox(key_, draws_, index)[1]); }

Tensor rand(const Shape& shape, Rng& rng, DType dtype) {
  check_float(dtype, "rand");
  return with_float_type(dtype, [&]<class T>(T) {
    return draw<T>(shape, rng, "rand", [](Bits bits) { return std::array{unit<T>(bits[0]), unit<T>(bits[1])}; });
  });
}

Tensor randn(const Shape& shape, Rng& rng, DType dtype) {
  if (is_half(dtype)) return randn(shape, rng, f32).to(dtype);
  check_float(dtype, "randn");
  Tensor result = uninitialised(shape, dtype, "randn");
  const Node& node = node_of(result);
  with_float_type(dtype, [&]<class T>(T) { kernels::draw_normal(rng(), node.size, node.elements<T>()); });
  return result;
}

Tensor multinomial(const Tensor& weights, Index count, Rng& rng, Flag replacement) {
  const Node& node = node_of(weights, "multinomial");
  if (node.rank() == 0 || count < 0)
    fail("multinomial", "needs weights [..., classes] and a count that is not negative, but got ", node, " and ",
         count);
  const Tensor wide = contiguous(weights.detach().to(f64));
  const double* const all = value_of(wide, "multinomial").elements<double>();
  const std::int64_t classes = node.shape[-1], rows = extent_product(node, 0, node.rank() - 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::int64_t positive = 0;
    for (const double weight : std::span(all + row * classes, all + (row + 1) * classes)) {
      if (!(weight >= 0 && weight < HUGE_VAL))
        fail("multinomial", "a weight must be finite and not negative, but row ", row, " of ", node, " has ", weight);
      positive += weight > 0 ? 1 : 0;
    }
    if (positive < (replacement ? 1 : std::max<std::int64_t>(count, 1)))
      fail("multinomial", "row ", row, " of ", node, " has ", positive, " weights above 0, which is too few for ",
           count, replacement ? " draws" : " draws without replacement");
  }
  Shape shape = node.shape;
  shape.set(-1, count);
  if (node.size == 0) return zeros(shape, i64);
  const Tensor shares = wide / max(wide, -1, true);
  // Each class waits an exponential time at its own rate, and the first to arrive are drawn.
  if (!replacement && count > 1)
    return topk(where(wide > 0, log(wide) - log(-log1p(-rand(node.shape, rng, f64))), -HUGE_VAL), count).indices;
  const Tensor running = cumsum(shares, -1), points = rand(shape, rng, f64);
  const double *const sums = value_of(running, "multinomial").elements<double>(), *const at =
                                                                                      value_of(points, "multinomial")
                                                                                          .elements<double>();
  Tensor drawn = uninitialised(shape, i64, "multinomial");
  kernels::parallel_for(drawn.size(), 30 * static_cast<double>(drawn.size()),
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t i = begin; i < end; ++i) {
                            const double* const row = sums + i / count * classes;
                            node_of(drawn).elements<std::int64_t>()[i] =
                                std::lower_bound(row, row + classes, (1 - at[i]) * row[classes - 1]) - row;
                          }
                        });
  return drawn;
}

Tensor randint(Index low, Index high, const Shape& shape, Rng& rng) {
  if (low >= high) fail("randint", "the range [", low, ", ", high, ") is empty");
  const auto first = static_cast<std::uint64_t>(low.value);
  const std::uint64_t bound = static_cast<std::uint64_t>(high.value) - first;
  return draw<std::int64_t>(shape, rng, "randint", [&](Bits bits) {
    return std::array{static_cast<std::int64_t>(first + below(bound, bits[0])),
                      static_cast<std::int64_t>(first + below(bound, bits[1]))};
  });
}

Tensor randperm(Index count, Rng& rng) {
  Tensor result = uninitialised({count}, i64, "randperm");
  auto* order = node_of(result).elements<std::int64_t>();
  std::iota(order, order + count.value, 0);
  // Not std::shuffle, whose order differs between standard libraries.
  const std::uint64_t key = Rng(rng()).state()[0];
  for (auto left = static_cast<std::uint64_t>(count.value); left > 1;) {
    // Places are drawn ahead, so that their misses overlap.
    std::array<std::uint64_t, 64> places;
    const std::size_t ahead = std::min<std::size_t>(places.size(), left - 1);
    for (std::size_t i = 0; i < ahead; ++i)
      kernels::prefetch(
          order + (places[i] = below(left - i, philox(key, static_cast<std::uint64_t>(count.value) - left + i, 0)[0])));
    for (std::size_t i = 0; i < ahead; ++i) std::swap(order[--left], order[places[i]]);
  }
  return result;
}

std::array<Tensor, 2> detail::dropout_operands(double p, Rng& rng) {
  // 53 bits, so that equations, which hold numbers as doubles, keep the key whole.
  return {convert(p, {f64, true}), literal(rng() >> 11, i64)};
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
