// Convolution and pooling. Our ops pad both sides alike, so any other padding is added to the input first.
#include <cmath>

#include "onnx/runtime/operators.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/unit_axes.hpp"

namespace pullback::detail::importing {

namespace {

enum class AutoPad { not_set, valid, same_upper, same_lower };

/// A window's settings along one axis.
struct WindowAxis {
  std::int64_t span() const { return dilation * (kernel - 1) + 1; }
  /// In all, for one window to each stride of the input.
  std::int64_t padding_to_keep_size() const { return (extent - 1) / stride * stride + span() - extent; }
  void share_padding(std::int64_t total, bool has_more_after) {
    const std::int64_t less = total >> 1;
    before = has_more_after ? less : total - less;
    after = total - before;
  }

  std::int64_t extent = 1, kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;
};

/// It has two axes or three. A signal counts as an image of one row.
struct NodeWindow {
  bool is_volume() const { return axes.size() == 3; }
  template <class Size>
  Size each(std::int64_t WindowAxis::*setting) const {
    if constexpr (std::same_as<Size, Size3d>) {
      return {axes[0].*setting, axes[1].*setting, axes[2].*setting};
    } else {
      return {axes[0].*setting, axes[1].*setting};
    }
  }
  /// For the batch, the channels and each axis.
  Integers all(std::int64_t WindowAxis::*setting, std::int64_t first_two) const {
    Integers list(2, first_two);
    for (const WindowAxis& axis : axes) list.push_back(axis.*setting);
    return list;
  }
  bool is_padded_evenly() const { return all(&WindowAxis::before, 0) == all(&WindowAxis::after, 0); }
  Integers widths() const {
    Integers list = all(&WindowAxis::before, 0);
    std::ranges::copy(all(&WindowAxis::after, 0), std::back_inserter(list));
    return list;
  }

  Tensor as_image(const Tensor& x) const { return is_signal ? unsqueeze(x, 2) : x; }
  Tensor from_image(const Tensor& y) const { return is_signal ? squeeze(y, 2) : y; }
  /// Element number `axis` of a list that has one for each of the operator's own axes.
  std::int64_t listed(const Integers& list, std::size_t axis, std::int64_t otherwise) const {
    if (!list.empty() && list.size() != (is_signal ? 1 : axes.size()))
      reject("an attribute does not fit the input's rank");
    if (list.empty()) return otherwise;
    if (!is_signal) return list[axis];
    return axis == 0 ? otherwise : list[0];
  }

  bool is_signal;
  PoolVector<WindowAxis> axes;
};

Integers window_list(NodeSettings& a, const std::string& name, std::int64_t least, std::size_t each_axis = 1) {
  Integers list = a.take<Integers>(name).value_or(Integers{});
  if (list.size() > 3 * each_axis) reject("windows of more than three axes are not supported");
  for (const std::int64_t value : list) {
    if (value < least || value > UINT16_MAX) reject(name, " must be from ", least, " to 65535, but holds ", value);
  }
  return list;
}

struct WindowSettings {
  explicit WindowSettings(NodeSettings& a)
      : auto_pad(a.choice<AutoPad>("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})),
        kernel(window_list(a, "kernel_shape", 1)),
        strides(window_list(a, "strides", 1)),
        dilations(window_list(a, "dilations", 1)),
        pads(window_list(a, "pads", 0, 2)) {
    if (auto_pad != AutoPad::not_set && pads != Integers(pads.size())) reject("it has both pads and auto_pad");
  }

  bool keeps_size() const { return auto_pad >= AutoPad::same_upper; }

  /// A stride that is longer than the window can leave elements to spare, so that "SAME" padding is negative. ONNX
  /// Runtime's pooling then drops half of them from the start, rounded towards 0. A convolution starts at the first.
  NodeWindow pooling_over(const Tensor& x) const {
    NodeWindow window = over(x, kernel);
    for (WindowAxis& axis : window.axes) {
      const std::int64_t total = axis.padding_to_keep_size();
      if (!keeps_size() || total >= 0) continue;
      axis.before = (auto_pad == AutoPad::same_upper ? total : total + 1) / 2;
      axis.after = total - axis.before;
    }
    return window;
  }

  NodeWindow over(const Tensor& x, const Integers& kernel_extents) const {
    if (x.rank() > 5) reject("windows of more than three axes are not supported");
    if (x.rank() < 3 || std::ssize(kernel_extents) != x.rank() - 2 || (!kernel.empty() && kernel != kernel_extents))
      reject("the kernel ", Shape(kernel_extents), " does not fit the input ", x.shape(), " or kernel_shape");
    NodeWindow window{x.rank() == 3, PoolVector<WindowAxis>(x.rank() == 5 ? 3 : 2)};
    const auto middle = pads.begin() + std::ssize(pads) / 2;
    for (std::size_t i = 0; i < window.axes.size(); ++i) {
      WindowAxis& axis = window.axes[i];
      axis = {window.listed(extents_of(x, 2), i, 1),
              window.listed(kernel_extents, i, 1),
              window.listed(strides, i, 1),
              window.listed(dilations, i, 1),
              window.listed({pads.begin(), middle}, i, 0),
              window.listed({middle, pads.end()}, i, 0)};
      if (std::max(axis.extent, axis.kernel) > INT32_MAX) reject("an axis is longer than the limit of 2^31 - 1");
      if (keeps_size())
        axis.share_padding(std::max<std::int64_t>(axis.padding_to_keep_size(), 0), auto_pad == AutoPad::same_upper);
    }
    return window;
  }

  AutoPad auto_pad;
  Integers kernel, strides, dilations, pads;
};

template <class Size>
ConvOptionsOf<Size> convolution_options(const NodeWindow& window, std::int64_t groups, bool pads) {
  return {.stride = window.each<Size>(&WindowAxis::stride),
          .padding = pads ? window.each<Size>(&WindowAxis::before) : Size(0),
          .dilation = window.each<Size>(&WindowAxis::dilation),
          .groups = groups};
}

Kernel bind_conv(NodeSettings& a) {
  return [convolve = convolver_for(a)](const NodeInputs& x) { return convolve(x[0], x[1], x[2]); };
}

// The padding is cut from the whole output.
Kernel bind_conv_transpose(NodeSettings& a) {
  return [settings = WindowSettings(a), groups = a.integer("group", 1), extra = window_list(a, "output_padding", 0),
          sizes = window_list(a, "output_shape", 1)](const NodeInputs& x) {
    NodeWindow window = settings.over(x[0], extents_of(x[1], 2));
    for (std::size_t i = 0; i < window.axes.size(); ++i) {
      WindowAxis& axis = window.axes[i];
      const std::int64_t added = window.listed(extra, i, 0), whole = axis.stride * (axis.extent - 1) + axis.span();
      if (!sizes.empty() || settings.keeps_size()) {
        const std::int64_t total = whole + added - window.listed(sizes, i, axis.extent * axis.stride);
        if (total < 0 && sizes.empty())
          reject("auto_pad with a stride that is longer than the kernel is not supported");
        axis.share_padding(total, total >= 0 && settings.auto_pad == AutoPad::same_upper);
        if (total < 0) axis.after += std::exchange(axis.before, 0);
      }
      axis.before = -axis.before;
      axis.after = added - axis.after;
    }
    const Tensor image = window.as_image(x[0]), weight = window.as_image(x[1]);
    const Tensor uncut = window.is_volume()
                             ? conv_transpose3d(image, weight, {}, convolution_options<Size3d>(window, groups, false))
                             : conv_transpose2d(image, weight, {}, convolution_options<Size2d>(window, groups, false));
    const Tensor y = padded_or_cut(uncut, window.widths());
    return window.from_image(x.has(2) ? y + reshape(x[2], column_of(y.shape()[1], window.axes.size() + 1)) : y);
  };
}

/// With as much more padding at the end as a last, partial window needs. That window must start before the padding.
NodeWindow rounded_up(NodeWindow window) {
  for (WindowAxis& axis : window.axes) {
    const std::int64_t slack = axis.before + axis.extent + axis.after - axis.span();
    const std::int64_t last_start = (slack + axis.stride - 1) / axis.stride * axis.stride;
    if (last_start > slack && last_start < axis.before + axis.extent) axis.after += last_start - slack;
  }
  return window;
}

/// Whether a last, partial window counts. Where the size is kept there is none.
bool rounds_up_in(NodeSettings& a, const WindowSettings& settings) {
  const bool is_asked = a.flag("ceil_mode");
  if (is_asked && settings.auto_pad == AutoPad::valid) reject("ceil_mode with auto_pad = VALID is not supported");
  return is_asked && !settings.keeps_size();
}

/// The elements of each window of an image that is padded with `fill`, along a new last axis.
Tensor taps_of(const Tensor& image, const NodeWindow& window, Number fill) {
  Tensor taps = unsqueeze(padded_or_cut(image, window.widths(), fill), -1);
  for (std::size_t i = 0; i < window.axes.size(); ++i) {
    const WindowAxis& axis = window.axes[i];
    const std::int64_t slack = taps.shape()[2 + i] - axis.span();
    if (slack < 0) reject("the kernel is larger than its input");
    const Tensor places = unsqueeze(arange(0, slack + 1, axis.stride), 1) + arange(axis.kernel) * axis.dilation;
    taps = take(taps, places, 2 + i);
    taps = flatten(moved_axis(taps, 3 + i, taps.shape().size() - 1), -2);
  }
  return taps;
}

template <class Size>
Tensor pooled_by(Tensor (*pool)(const Tensor&, Size, const PoolOptionsOf<Size>&), const Tensor& image,
                 const NodeWindow& window, double fill) {
  PoolOptionsOf<Size> options{.stride = window.each<Size>(&WindowAxis::stride),
                              .dilation = window.each<Size>(&WindowAxis::dilation)};
  const Size kernel = window.each<Size>(&WindowAxis::kernel);
  const auto is_slight = [](const WindowAxis& axis) {
    return axis.before >= 0 && 2 * axis.before <= axis.kernel && axis.dilation == 1;
  };
  if (!window.is_padded_evenly() || !std::ranges::all_of(window.axes, is_slight))
    return pool(padded_or_cut(image, window.widths(), fill), kernel, options);
  options.padding = window.each<Size>(&WindowAxis::before);
  return pool(image, kernel, options);
}

Tensor window_maxima(const Tensor& image, const NodeWindow& window) {
  return window.is_volume() ? pooled_by(max_pool3d, image, window, -HUGE_VAL)
                            : pooled_by(max_pool2d, image, window, -HUGE_VAL);
}

/// The padding counts as zeros.
Tensor window_means(const Tensor& image, const NodeWindow& window) {
  if (std::ranges::max(window.all(&WindowAxis::dilation, 1)) > 1) return mean(taps_of(image, window, 0), -1);
  return window.is_volume() ? pooled_by(avg_pool3d, image, window, 0) : pooled_by(avg_pool2d, image, window, 0);
}

/// Where in the whole image the first of each window's maxima lies.
Tensor places_of_maxima(const Tensor& image, const Tensor& maxima, const NodeWindow& window) {
  const Tensor places = taps_of(reshape(arange(image.size()), image.shape()), window, -1);
  const Tensor taps = taps_of(image.detach(), window, 0);
  const Tensor is_maximum = (places >= 0) & ((taps == unsqueeze(maxima, -1)) | isnan(taps));
  return min(where(is_maximum, places, image.size()), -1);
}

Kernel bind_max_pool(NodeSettings& a) {
  const bool wants_places = a.outputs > 1;
  if (a.flag("storage_order") && wants_places) reject("storage_order = 1 is not supported");
  const WindowSettings settings(a);
  return [wants_places, settings, rounds_up = rounds_up_in(a, settings)](const NodeInputs& x) -> Results {
    NodeWindow window = settings.pooling_over(x[0]);
    const Tensor image = window.as_image(is_float(x[0].dtype()) ? x[0] : x[0].to(f64));
    if (rounds_up) window = rounded_up(window);
    const Tensor maxima = window_maxima(image, window);
    if (!wants_places) return window.from_image(maxima);
    return std::vector<Value>{{window.from_image(maxima)},
                              as_int64(window.from_image(places_of_maxima(image, maxima, window)))};
  };
}

Kernel bind_average_pool(NodeSettings& a) {
  const WindowSettings settings(a);
  return [settings, rounds_up = rounds_up_in(a, settings),
          counts_padding = a.flag("count_include_pad")](const NodeInputs& x) {
    const NodeWindow given = settings.pooling_over(x[0]);
    NodeWindow window = rounds_up ? rounded_up(given) : given;
    const Tensor means = window_means(window.as_image(x[0]), window);
    // What is left as padding here does not count, so each mean is divided by the share of its window that does.
    for (std::size_t i = 0; counts_padding && i < window.axes.size(); ++i) {
      WindowAxis& axis = window.axes[i];
      axis.extent += axis.before + given.axes[i].after;
      axis.before = 0;
      axis.after -= given.axes[i].after;
    }
    if (window.widths() == Integers(window.widths().size())) return window.from_image(means);
    const Tensor counted = ones(window.all(&WindowAxis::extent, 1), means.dtype());
    return window.from_image(means / window_means(counted, window));
  };
}

Kernel bind_lp_pool(NodeSettings& a) {
  const WindowSettings settings(a);
  return [settings, rounds_up = rounds_up_in(a, settings), p = a.integer("p", 2)](const NodeInputs& x) {
    const NodeWindow given = settings.pooling_over(x[0]);
    const Tensor taps = taps_of(given.as_image(x[0]), rounds_up ? rounded_up(given) : given, 0);
    return given.from_image(vector_norm(taps, static_cast<double>(p), -1));
  };
}

}  // namespace

Convolver convolver_for(NodeSettings& settings) {
  return [windows = WindowSettings(settings), groups = settings.integer("group", 1)](
             const Tensor& x, const Tensor& weight, const Tensor& bias) {
    const NodeWindow window = windows.over(x, extents_of(weight, 2));
    const bool pads = window.is_padded_evenly();
    const Tensor image = pads ? window.as_image(x) : padded_or_cut(window.as_image(x), window.widths());
    if (window.is_volume()) return conv3d(image, weight, bias, convolution_options<Size3d>(window, groups, pads));
    return window.from_image(
        conv2d(image, window.as_image(weight), bias, convolution_options<Size2d>(window, groups, pads)));
  };
}

Operators window_operators() {
  return {
      {"Conv", 2, 3, bind_conv},
      {"ConvTranspose", 2, 3, bind_conv_transpose},
      {"MaxPool", 1, 1, bind_max_pool, 2},
      {"AveragePool", 1, 1, bind_average_pool},
      {"LpPool", 1, 1, bind_lp_pool, 1, 2},
  };
}

}  // namespace pullback::detail::importing
