// A signal is seen as blocks of one hop each, so that a frame is a few whole rows to look up.
#include "ops/signals/frames.hpp"

#include "ops/shapes/indexing.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {

namespace {

/// [frames, blocks in each]
Tensor blocks_of_frames(std::int64_t frames, std::int64_t blocks) {
  return unsqueeze(arange(frames), 1) + arange(blocks);
}

}  // namespace

Tensor with_length(const Tensor& x, std::int64_t length) {
  const std::int64_t own = x.shape()[-1];
  if (length <= own) return length == own ? x : narrow(x, -1, 0, length);
  std::vector<std::pair<Index, Index>> widths(x.shape().size(), {0, 0});
  widths.back().second = length - own;
  return pad(x, widths);
}

Tensor frames_of(const Tensor& signals, std::int64_t size, std::int64_t hop) {
  const std::int64_t count = signals.shape()[0], frames = (signals.shape()[1] - size) / hop + 1;
  if (frames == 1) return unsqueeze(with_length(signals, size), 1);
  const std::int64_t each = kernels::divide_up(size, hop), all = frames - 1 + each;
  const Tensor blocks = reshape(with_length(signals, all * hop), {count, all, hop});
  const Tensor whole = take_unchecked(blocks, blocks_of_frames(frames, each), 1);
  return with_length(reshape(whole, {count, frames, each * hop}), size);
}

Tensor overlap_added(const Tensor& frames, std::int64_t hop) {
  const std::int64_t signals = frames.shape()[0], count = frames.shape()[1], size = frames.shape()[2];
  if (count == 1) return squeeze(frames, 1);
  const std::int64_t each = kernels::divide_up(size, hop), all = count - 1 + each;
  const Tensor blocks = reshape(with_length(frames, each * hop), {signals, count * each, hop});
  const Tensor sums =
      index_add(constant_like(frames, {signals, all, hop}, 0), 1, flatten(blocks_of_frames(count, each)), blocks);
  return with_length(reshape(sums, {signals, all * hop}), (count - 1) * hop + size);
}

}  // namespace pullback::detail
