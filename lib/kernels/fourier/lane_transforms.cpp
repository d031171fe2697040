// A vector's worth of lines is copied into a buffer in which each point is two vectors, its real and imaginary parts.
// Every lane then does the same arithmetic, so that a root of unity is one broadcast number, and nothing is shuffled.
// The passes are Stockham's, which go back and forth between two buffers and leave the result in order.
#include "kernels/fourier/lane_transforms.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/memory_pool.hpp"
#include "kernels/matmul/pack-inl.hpp"
#include "kernels/simd/simd_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

template <class T>
class LaneTransformer {
 public:
  explicit LaneTransformer(const kernels::LaneTransforms<T>& job)
      : job_(job),
        is_halved_(job.is_halved()),
        length_(is_halved_ ? job.points / 2 : job.points),
        buffers_(2 * (length_ + 1) * point_size),
        data_(buffers_.data()),
        spare_(data_ + (length_ + 1) * point_size) {}

  /// Of a vector's worth of lines, or as many as are left.
  void transform_from(std::int64_t line) {
    const std::int64_t count = std::min(lanes, job_.count - line);
    const bool takes_pairs = is_halved_ && job_.from.im == nullptr && job_.to.length <= length_ + 1;
    const bool gives_pairs = is_halved_ && !takes_pairs;
    read_lines(job_.from.moved(line * job_.from.gap), count, takes_pairs);
    if (gives_pairs) join_halves();
    run_passes();
    if (takes_pairs) {
      write_point(data_, length_, read_point(data_, 0));
      mix_with_mirror(job_.to.length, -1);
    }
    finish(gives_pairs ? length_ : job_.to.length, is_halved_ ? job_.scale / 2 : job_.scale);
    if (job_.twiddles != nullptr) apply_twiddles(line);
    write_lines(job_.to.moved(line * job_.to.gap), count, gives_pairs);
  }

 private:
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr std::int64_t lanes = lanes_of<D>;
  static constexpr std::int64_t point_size = 2 * lanes;

  struct ComplexLanes {
    V re, im;
  };

  static HWY_INLINE ComplexLanes read_point(const T* buffer, std::int64_t i) {
    return {hn::Load(D{}, buffer + i * point_size), hn::Load(D{}, buffer + i * point_size + lanes)};
  }
  static HWY_INLINE void write_point(T* buffer, std::int64_t i, const ComplexLanes& z) {
    hn::Store(z.re, D{}, buffer + i * point_size);
    hn::Store(z.im, D{}, buffer + i * point_size + lanes);
  }
  static HWY_INLINE ComplexLanes plus(const ComplexLanes& a, const ComplexLanes& b) {
    return {hn::Add(a.re, b.re), hn::Add(a.im, b.im)};
  }
  static HWY_INLINE ComplexLanes minus(const ComplexLanes& a, const ComplexLanes& b) {
    return {hn::Sub(a.re, b.re), hn::Sub(a.im, b.im)};
  }
  static HWY_INLINE ComplexLanes times(const ComplexLanes& a, const ComplexLanes& b) {
    return {hn::NegMulAdd(a.im, b.im, hn::Mul(a.re, b.re)), hn::MulAdd(a.im, b.re, hn::Mul(a.re, b.im))};
  }
  /// a + factor · b
  static HWY_INLINE ComplexLanes plus_scaled(const ComplexLanes& a, V factor, const ComplexLanes& b) {
    return {hn::MulAdd(factor, b.re, a.re), hn::MulAdd(factor, b.im, a.im)};
  }
  /// a + i · factor · b
  static HWY_INLINE ComplexLanes plus_turned(const ComplexLanes& a, V factor, const ComplexLanes& b) {
    return {hn::NegMulAdd(factor, b.im, a.re), hn::MulAdd(factor, b.re, a.im)};
  }

  /// The cosine and sine at `pair`, turned in the transform's direction.
  HWY_INLINE ComplexLanes broadcast(const T* pair) const {
    return {hn::Set(D{}, pair[0]), hn::Set(D{}, job_.sign * pair[1])};
  }
  /// Of unity, for the length of the passes.
  HWY_INLINE ComplexLanes root(std::int64_t i) const { return broadcast(job_.roots + (is_halved_ ? 4 : 2) * i); }

  static HWY_NOINLINE void copy_block(kernels::Matrix<T> from, std::int64_t rows, std::int64_t columns, T* to,
                                      std::int64_t stride) {
    pack(from, rows, columns, to, stride);
  }

  /// With `in_pairs`, two real elements make one point.
  void read_lines(const kernels::Lines<const T>& lines, std::int64_t count, bool in_pairs) {
    const std::int64_t pitch = in_pairs ? lanes : point_size;
    const bool has_gaps = count < lanes || (lines.im == nullptr && !in_pairs);
    const std::int64_t filled = has_gaps ? 0 : lines.length * pitch;
    std::fill(data_ + filled, data_ + (length_ + 1) * point_size, T{});
    copy_block({lines.re, lines.step, lines.gap}, lines.length, count, data_, pitch);
    if (lines.im != nullptr) copy_block({lines.im, lines.step, lines.gap}, lines.length, count, data_ + lanes, pitch);
  }

  /// Either the step or the gap is 1.
  void write_lines(const kernels::Lines<T>& lines, std::int64_t count, bool in_pairs) const {
    const std::int64_t pitch = in_pairs ? lanes : point_size;
    for (std::int64_t part = 0; part < (lines.im != nullptr ? 2 : 1); ++part) {
      const T* const from = data_ + part * lanes;
      T* const to = part == 0 ? lines.re : lines.im;
      if (lines.step == 1) {
        copy_block({from, 1, pitch}, count, lines.length, to, lines.gap);
      } else {
        copy_block({from, pitch, 1}, lines.length, count, to, lines.step);
      }
    }
  }

  /// With a = z[k] and b = conj z[n − k], the next z[k] is (a + b) + direction · i wᵏ (a − b), where w²ⁿ = 1. One way,
  /// that makes twice the spectrum of a real signal from that of its pairs. The other way undoes it.
  HWY_NOINLINE void mix_with_mirror(std::int64_t count, T direction) {
    const V factor = hn::Set(D{}, direction);
    for (std::int64_t k = 0; k < count; ++k) {
      const ComplexLanes a = read_point(data_, k), mirror = read_point(data_, length_ - k);
      const ComplexLanes b{mirror.re, hn::Neg(mirror.im)};
      write_point(spare_, k, plus_turned(plus(a, b), factor, times(minus(a, b), broadcast(job_.roots + 2 * k))));
    }
    std::swap(data_, spare_);
  }

  /// The first and last bins have no mirror images to share with. Their imaginary parts count only if not finite.
  void join_halves() {
    for (const std::int64_t k : {std::int64_t{0}, length_}) {
      const ComplexLanes z = read_point(data_, k);
      write_point(data_, k, {hn::Add(z.re, z.re), hn::Sub(z.im, z.im)});
    }
    mix_with_mirror(length_, 1);
  }

  /// Odd factors go first. The middle bin then meets no root but 1, and is exactly real for a real signal.
  static std::int64_t next_radix(std::int64_t left) {
    if (std::has_single_bit(static_cast<std::uint64_t>(left))) return std::min<std::int64_t>(left, 4);
    std::int64_t radix = 3;
    while (left % radix != 0) radix += 2;
    return radix;
  }

  void run_passes() {
    for (std::int64_t done = 1; done < length_;) {
      const std::int64_t left = length_ / done;
      const std::int64_t radix = next_radix(left);
      if (radix == 4) {
        pass_of_four(done, left / 4);
      } else if (radix == 2) {
        pass_of_two(done, left / 2);
      } else if (radix == 3) {
        odd_pass<3>(done, left / 3, 3);
      } else if (radix == 5) {
        odd_pass<5>(done, left / 5, 5);
      } else {
        odd_pass<0>(done, left / radix, radix);
      }
      std::swap(data_, spare_);
      done *= radix;
    }
  }

  // For each p below `groups` and q below `run`, a pass of radix r transforms the r points x[q + run (p + groups j)].
  // Result k, times root(run p k), becomes y[q + run (r p + k)].

  HWY_NOINLINE void pass_of_two(std::int64_t run, std::int64_t groups) const {
    for (std::int64_t p = 0; p < groups; ++p) {
      const ComplexLanes w = root(run * p);
      const T* const x = data_ + run * p * point_size;
      T* const y = spare_ + 2 * run * p * point_size;
      for (std::int64_t q = 0; q < run; ++q) {
        const ComplexLanes a = read_point(x, q), b = read_point(x, q + run * groups);
        write_point(y, q, plus(a, b));
        write_point(y, q + run, times(minus(a, b), w));
      }
    }
  }

  HWY_NOINLINE void pass_of_four(std::int64_t run, std::int64_t groups) const {
    const V forth = hn::Set(D{}, job_.sign), back = hn::Neg(forth);
    const std::int64_t apart = run * groups;
    for (std::int64_t p = 0; p < groups; ++p) {
      const ComplexLanes w1 = root(run * p), w2 = root(2 * run * p), w3 = root(3 * run * p);
      const T* const x = data_ + run * p * point_size;
      T* const y = spare_ + 4 * run * p * point_size;
      for (std::int64_t q = 0; q < run; ++q) {
        const ComplexLanes a = read_point(x, q), c = read_point(x, q + 2 * apart);
        const ComplexLanes b = read_point(x, q + apart), d = read_point(x, q + 3 * apart);
        const ComplexLanes even_sum = plus(a, c), even_gap = minus(a, c), odd_sum = plus(b, d), odd_gap = minus(b, d);
        write_point(y, q, plus(even_sum, odd_sum));
        write_point(y, q + run, times(plus_turned(even_gap, forth, odd_gap), w1));
        write_point(y, q + 2 * run, times(minus(even_sum, odd_sum), w2));
        write_point(y, q + 3 * run, times(plus_turned(even_gap, back, odd_gap), w3));
      }
    }
  }

  /// Points j and r − j meet the same cosine and opposite sines, and so do results k and r − k. A `fixed` radix of 0
  /// stands for any.
  template <std::int64_t fixed>
  HWY_NOINLINE void odd_pass(std::int64_t run, std::int64_t groups, std::int64_t given) const {
    constexpr std::int64_t most = fixed != 0 ? fixed : kernels::largest_radix;
    const std::int64_t radix = fixed != 0 ? fixed : given, half = radix / 2, apart = run * groups;
    const V one = hn::Set(D{}, 1), minus_one = hn::Neg(one);
    std::array<ComplexLanes, most> roots, twiddles;
    std::array<ComplexLanes, most / 2 + 1> sums, gaps;
    for (std::int64_t k = 0; k < radix; ++k) roots[k] = root(k * apart);
    for (std::int64_t p = 0; p < groups; ++p) {
      for (std::int64_t k = 1; k < radix; ++k) twiddles[k] = root(run * p * k);
      const T* const x = data_ + run * p * point_size;
      T* const y = spare_ + radix * run * p * point_size;
      for (std::int64_t q = 0; q < run; ++q) {
        const ComplexLanes first = read_point(x, q);
        ComplexLanes total = first;
        for (std::int64_t j = 1; j <= half; ++j) {
          const ComplexLanes a = read_point(x, q + j * apart), b = read_point(x, q + (radix - j) * apart);
          sums[j] = plus(a, b);
          gaps[j] = minus(a, b);
          total = plus(total, sums[j]);
        }
        write_point(y, q, total);
        for (std::int64_t k = 1; k <= half; ++k) {
          ComplexLanes even = first, odd{hn::Zero(D{}), hn::Zero(D{})};
          for (std::int64_t j = 1, turn = k; j <= half; ++j) {
            even = plus_scaled(even, roots[turn].re, sums[j]);
            odd = plus_scaled(odd, roots[turn].im, gaps[j]);
            turn += turn + k < radix ? k : k - radix;
          }
          write_point(y, q + k * run, times(plus_turned(even, one, odd), twiddles[k]));
          write_point(y, q + (radix - k) * run, times(plus_turned(even, minus_one, odd), twiddles[radix - k]));
        }
      }
    }
  }

  /// The first point is the sum of all that came in, so it gives a term that is NaN if any was not finite. Otherwise
  /// that is +0, and adding it leaves no −0.
  void finish(std::int64_t count, T scale) const {
    const ComplexLanes total = read_point(data_, 0);
    const V term = hn::Add(hn::Sub(total.re, total.re), hn::Sub(total.im, total.im)), factor = hn::Set(D{}, scale);
    T* const data = data_;
    for (std::int64_t k = 0; k < count; ++k)
      write_point(data, k, plus_scaled({term, term}, factor, read_point(data, k)));
  }

  void apply_twiddles(std::int64_t line) const {
    constexpr std::int64_t band = kernels::lines_in_band<T>;
    const T* const within = job_.twiddles + line % band;
    const T* const of_band = job_.twiddles + 2 * length_ * (band + line / band);
    const V sign = hn::Set(D{}, job_.sign);
    T* const data = data_;
    for (std::int64_t k = 0; k < length_; ++k) {
      const T* const own = within + 2 * band * k;
      const ComplexLanes of_lane{hn::LoadU(D{}, own), hn::Mul(sign, hn::LoadU(D{}, own + band))};
      write_point(data, k, times(read_point(data, k), times(of_lane, broadcast(of_band + 2 * k))));
    }
  }

  const kernels::LaneTransforms<T> job_;
  const bool is_halved_;
  const std::int64_t length_;  // Of the passes.
  const kernels::Scratch<T> buffers_;
  T* data_;
  T* spare_;
};

template <class T>
void transform_lines(const kernels::LaneTransforms<T>& job, std::int64_t begin, std::int64_t end) {
  LaneTransformer<T> transformer(job);
  for (; begin < end; begin += lanes_for<T>) transformer.transform_from(begin);
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
void transform_bands(const LaneTransforms<T>& job, Interval bands) {
  static constexpr PerTarget<void(const LaneTransforms<T>&, std::int64_t, std::int64_t)> targets =
      PULLBACK_PER_TARGET(transform_lines<T>);
  for_this_processor(targets)(job, bands.begin * lines_in_band<T>, std::min(bands.end * lines_in_band<T>, job.count));
}

template void transform_bands(const LaneTransforms<float>&, Interval);
template void transform_bands(const LaneTransforms<double>&, Interval);

}  // namespace pullback::kernels
#endif
