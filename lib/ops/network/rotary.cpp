// Rotary position embeddings, from pointwise ops.
#include "ops/network/rotary.hpp"

#include "core/layout.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// [..., pairs], in f64, since an f32 has too few digits for the angle at a far position.
Tensor rotary_angles(const Node& x, std::int64_t pairs, const RotaryOptions& options) {
  const Tensor positions = unsqueeze(options.positions.defined() ? options.positions : arange(x.shape[-2]), -1);
  if (!broadcasts_to(positions.shape(), x.shape))
    fail("rotary_embedding", "the positions ", node_of(options.positions),
         " must broadcast to all but the last axis of ", x);
  return positions.to(f64) * pow(options.base, arange(pairs, f64) / -pairs);
}

}  // namespace

Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options) {
  const char* const caller = "rotary_embedding";
  const Tensor vectors = promote(x, Domain::floats, caller);
  const Node& node = node_of(vectors);
  if (node.rank() < (options.positions.defined() ? 1U : 2U)) fail(caller, "needs [..., time, width], but got ", node);
  const std::int64_t width = options.width.value_or(node.shape[-1]);
  if (width <= 0 || width % 2 != 0 || width > node.shape[-1])
    fail(caller, "needs an even width from 2 up to that of ", node, ", but got ", width);
  if (!(options.base > 0 && options.base < HUGE_VAL)) fail(caller, "the base must be positive, but is ", options.base);

  const Tensor angles = rotary_angles(node, width / 2, options);
  Tensor turned =
      with_pairs_turned(vectors, cos(angles).to(node.dtype), sin(angles).to(node.dtype), options.interleaved);
  if (node.has(trait::weak)) node_of(turned).add(trait::weak);  // The angles are not.
  return turned;
}

// Each element meets its own cosine, and its partner's sine with a sign.
Tensor detail::with_pairs_turned(const Tensor& vectors, const Tensor& cosines, const Tensor& sines, bool interleaved) {
  const std::int64_t pairs = cosines.shape()[-1], width = 2 * pairs, whole = vectors.shape()[-1];
  const Tensor turning = width == whole ? vectors : narrow(vectors, -1, 0, width);
  const auto in_pairs = [&](const Tensor& first, const Tensor& second) {
    return flatten(stack({first, second}, interleaved ? -1 : -2), -2);
  };
  const Tensor partners =
      interleaved ? take(turning, in_pairs(2 * arange(pairs) + 1, 2 * arange(pairs)), -1) : roll(turning, pairs, -1);
  const Tensor turned = turning * in_pairs(cosines, cosines) + partners * in_pairs(-sines, sines);
  return width == whole ? turned : concat({turned, slice(vectors, -1, width, whole)}, -1);
}

}  // namespace pullback
