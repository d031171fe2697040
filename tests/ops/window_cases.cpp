#include "support/op_table.hpp"
#include "support/window_formulas.hpp"

namespace pullback::test {

void add_window_cases(OpTable& table) {
  table.push_back({"conv2d",
                   {{any, 1, 2, 3}, {2, 1, 2, 2}, {2}},
                   [](const Tensors& x) {
                     return conv2d(x[0], x[1], x[2], {.padding = {0, 1}});
                   },
                   [](const Arrays& x) {
                     const Array y = convolved(x[0], x[1], {.padding = {0, 1}});
                     return tabulate(y.shape, [&](const Position& i) { return y[i] + x[2](i[1]); });
                   }});
  constexpr ConvOptions every_setting{.stride = {1, 2}, .padding = 1, .dilation = {2, 1}, .groups = 2};
  table.push_back({"conv2d_every_setting",
                   {{1, 4, 3, 4}, {2, 2, 2, 3}},
                   [=](const Tensors& x) { return conv2d(x[0], x[1], {}, every_setting); },
                   [=](const Arrays& x) { return convolved(x[0], x[1], every_setting); }});
  table.push_back({"conv_transpose1d_padded_within_the_dilation",
                   {{2, 1, 3}, {1, 2, 2}},
                   [](const Tensors& x) {
                     return conv_transpose1d(x[0], x[1], {}, {.padding = 1, .dilation = 3, .output_padding = 2});
                   },
                   [](const Arrays& x) {
                     return tabulate({2, 2, 6}, [&](const Position& i) {
                       return sum_of(2, [&](N k) {
                         const N from = i[2] + 1 - 3 * k;
                         return from >= 0 && from < 3 ? x[0](i[0], 0, from) * x[1](0, i[1], k) : 0;
                       });
                     });
                   }});
  table.push_back({"conv_transpose1d",
                   {{2, 2, 3}, {2, 3, 3}},
                   [](const Tensors& x) {
                     return conv_transpose1d(x[0], x[1], {}, {.stride = 2, .padding = 1, .output_padding = 1});
                   },
                   [](const Arrays& x) {
                     return tabulate({2, 3, 6}, [&](const Position& i) {
                       return sum_of(6, [&](N n) {
                         const N channel = n / 3, from = n % 3, k = i[2] + 1 - 2 * from;
                         return k >= 0 && k < 3 ? x[0](i[0], channel, from) * x[1](channel, i[1], k) : 0;
                       });
                     });
                   }});
  table.push_back({"max_pool2d",
                   {{any, 1, 2, 4}},
                   [](const Tensors& x) { return max_pool2d(x[0], 2); },
                   [](const Arrays& x) { return pooled(x[0], 2, 2, 0, true); }});
  table.push_back({"max_pool2d_overlapping",
                   {{1, 2, 4, 5}},
                   [](const Tensors& x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); },
                   [](const Arrays& x) { return pooled(x[0], 3, 2, 1, true); }});
  for (const bool largest : {false, true}) {
    table.push_back({largest ? "adaptive_max_pool2d" : "adaptive_avg_pool2d",
                     {{any, 1, 3, 5}},
                     [=](const Tensors& x) {
                       return (largest ? adaptive_max_pool2d : adaptive_avg_pool2d)(x[0], {4, 2});
                     },
                     [=](const Arrays& x) { return adaptively_pooled(x[0], 4, 2, largest); }});
  }
  // Each element has a tent around it. The places run from −1.2 to 1.2.
  table.push_back(by_elements(
      "grid_sample", {{2, 2, 2, 3}, {2, 1, 3, 2}}, [](const Tensors& x) { return grid_sample(x[0], 0.6 * x[1]); },
      {2, 2, 1, 3},
      [](const Arrays& x, P i) {
        const auto tent = [&](N index, N coordinate, double extent) {
          const double place = (0.6 * x[1](i[0], 0, i[3], coordinate) + 1) * extent / 2 - 0.5;
          return std::max(1 - std::abs(place - static_cast<double>(index)), 0.0);
        };
        return sum_of(6, [&](N n) { return x[0](i[0], i[1], n / 3, n % 3) * tent(n / 3, 1, 2) * tent(n % 3, 0, 3); });
      }));
  table.push_back({"avg_pool2d",
                   {{1, any, 2, 3}},
                   [](const Tensors& x) { return avg_pool2d(x[0], 3, {.stride = 1, .padding = 1}); },
                   [](const Arrays& x) { return pooled(x[0], 3, 1, 1, false); }});
}

}  // namespace pullback::test
