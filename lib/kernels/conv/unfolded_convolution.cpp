// Convolution as a product with a matrix that has one window of the input in each row.
//
// That copies each input once for every window that holds it. So it suits windows that overlap little, and backward
// passes to very few channels, which would leave the direct method's tiles nearly empty.
#include <algorithm>
#include <functional>
#include <span>

#include "base/memory_pool.hpp"
#include "kernels/conv/convolution.hpp"
#include "kernels/matmul/matmul.hpp"

namespace pullback::kernels {
namespace {

/// The windows of one group of one image, in blocks that the sizes fix.
template <class T>
class Unfolding {
 public:
  explicit Unfolding(const Convolution& c)
      : depth(c.channels * c.windows.kernel_size()),
        places(c.windows.output_size()),
        blocks(divide_up(places, std::max<std::int64_t>((std::int64_t{128} << 10) / sizeof(T) / depth, 192))),
        c_(c) {}

  Interval block(std::int64_t number) const { return share_in_units(places, 48, number, blocks); }
  std::int64_t elements_in_block() const { return (divide_up(places, blocks) + 48) * depth; }

  /// Where a group of an image starts, and a group's weights.
  std::int64_t input_of(std::int64_t slice) const { return slice * c_.channels * c_.windows.input_size(); }
  std::int64_t output_of(std::int64_t slice) const { return slice * c_.filters * places; }
  std::int64_t weights_of(std::int64_t slice) const { return slice % c_.groups * c_.filters * depth; }

  void unfold(const T* image, Interval windows, T* rows) const {
    if (c_.windows.down.padding + c_.windows.across.padding > 0) std::fill_n(rows, windows.size() * depth, T{0});
    for_each_run(windows, [=](std::int64_t in_image, std::int64_t in_rows, std::int64_t length) {
      for (std::int64_t i = 0; i < length; ++i) rows[in_rows + i] = image[in_image + i];
    });
  }

  void add_back(const T* rows, Interval windows, T* image) const {
    for_each_run(windows, [=](std::int64_t in_image, std::int64_t in_rows, std::int64_t length) {
      const T* __restrict const from = rows + in_rows;
      T* __restrict const to = image + in_image;
      for (std::int64_t i = 0; i < length; ++i) to[i] += from[i];
    });
  }

  const std::int64_t depth, places, blocks;

 private:
  /// Visits the part of each row of each window that lies inside the image.
  template <class Visit>
  void for_each_run(Interval windows, Visit visit) const {
    const auto [down, across] = c_.windows;
    for (std::int64_t place = windows.begin; place < windows.end; ++place) {
      const std::int64_t top = place / across.output * down.stride - down.padding;
      const std::int64_t left = place % across.output * across.stride - across.padding;
      const Interval columns = Interval{left, left + across.kernel}.within({0, across.input});
      std::int64_t in_rows = (place - windows.begin) * depth + columns.begin - left;
      for (std::int64_t channel = 0; channel < c_.channels; ++channel) {
        for (std::int64_t k = 0; k < down.kernel; ++k, in_rows += across.kernel) {
          const std::int64_t y = top + k * down.dilation;
          if (y >= 0 && y < down.input && columns.size() > 0)
            visit((channel * down.input + y) * across.input + columns.begin, in_rows, columns.size());
        }
      }
    }
  }

  const Convolution& c_;
};

template <class T>
void forward_unfolded(const Convolution& c, const T* x, const T* w, const T* bias, T* y, const Epilogue* epilogue) {
  const Unfolding<T> u(c);
  parallel_for(c.images * c.groups * u.blocks, c.nanoseconds(), [&](std::int64_t task, std::int64_t end) {
    const Scratch<T> rows(u.elements_in_block());
    for (; task < end; ++task) {
      const std::int64_t slice = task / u.blocks;
      const Interval windows = u.block(task % u.blocks);
      const std::int64_t corner = u.output_of(slice) + windows.begin;
      u.unfold(x + u.input_of(slice), windows, rows.data());
      multiply<T>(Product<T>{c.filters,
                             windows.size(),
                             u.depth,
                             {w + u.weights_of(slice), u.depth, 1},
                             {rows.data(), 1, u.depth},
                             y + corner,
                             u.places});
      for (std::int64_t filter = 0; bias != nullptr && filter < c.filters; ++filter) {
        const T shift = bias[slice % c.groups * c.filters + filter];
        for (T& sum : std::span(y + corner + filter * u.places, static_cast<std::size_t>(windows.size()))) sum += shift;
      }
      if (epilogue != nullptr) (*epilogue)({corner, windows.size(), c.filters, u.places});
    }
  });
}

// Blocks overlap in the image, so one thread takes them all, in order.
template <class T>
void backward_unfolded(const Convolution& c, const T* y, const T* w, T* x) {
  const Unfolding<T> u(c);
  parallel_for(c.images * c.groups, c.nanoseconds(), [&](std::int64_t slice, std::int64_t end) {
    const Scratch<T> rows(u.elements_in_block());
    for (; slice < end; ++slice) {
      std::fill(x + u.input_of(slice), x + u.input_of(slice + 1), T{0});
      for (std::int64_t number = 0; number < u.blocks; ++number) {
        const Interval windows = u.block(number);
        multiply<T>(Product<T>{windows.size(),
                               u.depth,
                               c.filters,
                               {y + u.output_of(slice) + windows.begin, 1, u.places},
                               {w + u.weights_of(slice), u.depth, 1},
                               rows.data(),
                               u.depth});
        u.add_back(rows.data(), windows, x + u.input_of(slice));
      }
    }
  });
}

/// The sums over some images, for one group.
template <class T>
void correlate_images(const Convolution& c, const T* x, const T* y, Interval images, std::int64_t group, T* sums) {
  const Unfolding<T> u(c);
  const Scratch<T> rows(u.elements_in_block()), terms(c.filters * u.depth);
  const auto add_terms = [&](const Patch& patch) {
    for (std::int64_t row = 0; row < patch.rows; ++row) {
      const std::int64_t begin = patch.begin + row * patch.stride;
      std::transform(sums + begin, sums + begin + patch.length, terms.data() + begin, sums + begin, std::plus());
    }
  };
  const Epilogue adding(add_terms);
  std::fill_n(sums, c.filters * u.depth, T{0});
  for (std::int64_t image = images.begin; image < images.end; ++image) {
    const std::int64_t slice = image * c.groups + group;
    for (std::int64_t number = 0; number < u.blocks; ++number) {
      const Interval windows = u.block(number);
      u.unfold(x + u.input_of(slice), windows, rows.data());
      multiply<T>(Product<T>{c.filters,
                             u.depth,
                             windows.size(),
                             {y + u.output_of(slice) + windows.begin, u.places, 1},
                             {rows.data(), u.depth, 1},
                             terms.data(),
                             u.depth},
                  nullptr, &adding);
    }
  }
}

template <class T>
void correlate_unfolded(const Convolution& c, const T* x, const T* y, std::int64_t chunks, T* w) {
  parallel_for(chunks * c.groups, c.nanoseconds(), [&](std::int64_t task, std::int64_t end) {
    for (; task < end; ++task)
      correlate_images(c, x, y, share_of(c.images, task / c.groups, chunks), task % c.groups,
                       w + task * (c.weights() / c.groups));
  });
}

}  // namespace

template <class T>
const ConvolutionMethod<T>& unfolded_method() {
  static constexpr ConvolutionMethod<T> method{forward_unfolded<T>, backward_unfolded<T>, correlate_unfolded<T>};
  return method;
}

template const ConvolutionMethod<float>& unfolded_method();
template const ConvolutionMethod<double>& unfolded_method();

}  // namespace pullback::kernels
