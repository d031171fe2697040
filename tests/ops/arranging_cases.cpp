// Ops that reorder, pick or resize, and the losses and norms that are made of others.
#include <algorithm>
#include <cmath>

#include "ops/pointwise/pointwise.hpp"
#include "support/op_table.hpp"

namespace pullback::test {
namespace {

/// Of three values in each row, the first and last go to place 2, and the other to place 0.
Tensor places_for(const Tensor& values) { return broadcast_to(tensor({2, 0, 2}), values.shape()); }

template <class Meet>
double scattered_by(const Arrays& x, P i, Meet meet) {
  return i[1] == 1   ? x[0][i]
         : i[1] == 0 ? meet(x[0][i], x[1](i[0], 1))
                     : meet(meet(x[0][i], x[1](i[0], 0)), x[1](i[0], 2));
}

double log_chance(const Array& logits, N row, N label) {
  return logits(row, label) - std::log(sum_of(3, [&](N k) { return std::exp(logits(row, k)); }));
}

void add_movements(OpTable& table) {
  table.push_back(by_elements(
      "select", {{3, 2, 4}}, [](const Tensors& x) { return x[0][-1] + select(transpose(x[0], 0, 1), 1, 0); }, {2, 4},
      [](const Arrays& x, P i) -> double { return x[0](2, i[0], i[1]) + x[0](0, i[0], i[1]); }));
  table.push_back(by_elements(
      "squeeze", {{any, 2, 3}}, [](const Tensors& x) { return squeeze(unsqueeze(flatten(x[0], 1), -2), 1); }, {any, 6},
      [](const Arrays& x, P i) -> double { return x[0](i[0], i[1] / 3, i[1] % 3); }));
  table.push_back(by_elements(
      "flip", {{any, 3}}, [](const Tensors& x) { return flip(x[0], -1); }, {any, 3},
      [](const Arrays& x, P i) -> double { return x[0](i[0], 2 - i[1]); }));
  table.push_back(by_elements(
      "roll", {{any, 3}}, [](const Tensors& x) { return roll(x[0], -4, 1); }, {any, 3},
      [](const Arrays& x, P i) -> double { return x[0](i[0], (i[1] + 1) % 3); }));
  table.push_back(by_elements(
      "tile", {{any, 2}}, [](const Tensors& x) { return tile(x[0], {3}) * repeat(x[0], 3, 1); }, {any, 6},
      [](const Arrays& x, P i) -> double { return x[0](i[0], i[1] % 2) * x[0](i[0], i[1] / 3); }));
  table.push_back(by_elements(
      "diff", {{any, 4}}, [](const Tensors& x) { return diff(x[0], 2); }, {any, 2},
      [](const Arrays& x, P i) -> double { return x[0](i[0], i[1] + 2) - 2 * x[0](i[0], i[1] + 1) + x[0][i]; }));
  table.push_back(by_elements(
      "pad_reflect", {{any, 3}},
      [](const Tensors& x) {
        return pad(x[0], {{0, 0}, {3, 1}}, PadMode::reflect);
      },
      {any, 7},
      [](const Arrays& x, P i) -> double {
        return x[0](i[0], std::array{1, 2, 1, 0, 1, 2, 1}[i[1]]);
      }));
  table.push_back(by_elements(
      "pad_edge", {{any, 3}},
      [](const Tensors& x) {
        return pad(x[0], {{0, 0}, {2, 1}}, PadMode::edge);
      },
      {any, 6}, [](const Arrays& x, P i) -> double { return x[0](i[0], std::clamp<N>(i[1] - 2, 0, 2)); }));
  table.push_back(by_elements(
      "masked_fill", {{any, 3}},
      [](const Tensors& x) { return masked_fill(x[0], pullback::any(x[0] > 1, 1, true), 0.5); }, {any, 3},
      [](const Arrays& x, P i) -> double {
        return std::max({x[0](i[0], 0), x[0](i[0], 1), x[0](i[0], 2)}) > 1 ? 0.5 : x[0][i];
      }));
  table.push_back(by_elements(
      "sort", {{any, 3}}, [](const Tensors& x) { return sort(x[0]); }, {any, 3},
      [](const Arrays& x, P i) -> double {
        std::array row{x[0](i[0], 0), x[0](i[0], 1), x[0](i[0], 2)};
        std::ranges::sort(row);
        return row[i[1]];
      }));
  table.push_back(by_elements(
      "searchsorted", {{any, 3}},
      [](const Tensors& x) {
        return searchsorted(tensor({-1, 0, 1}), x[0]) * x[0];
      },
      {any, 3}, [](const Arrays& x, P i) -> double { return std::clamp(std::ceil(x[0][i]) + 1, 0.0, 3.0) * x[0][i]; }));
  table.push_back(by_elements(
      "cumprod", {{5, 2}}, [](const Tensors& x) { return cumprod(x[0], 0); }, {5, 2},
      [](const Arrays& x, P i) -> double {
        double product = 1;
        for (N k = 0; k <= i[0]; ++k) product *= x[0](k, i[1]);
        return product;
      }));
  table.push_back(by_elements(
      "assign", {{any, 3}, {any, 3}}, [](const Tensors& x) { return scatter(x[0], 1, places_for(x[1]), x[1]); },
      {any, 3}, [](const Arrays& x, P i) -> double { return scattered_by(x, i, [](double, double b) { return b; }); }));
  table.push_back(by_elements(
      "meet_max", {{any, 3}, {any, 3}},
      [](const Tensors& x) { return scatter_reduce(x[0], 1, places_for(x[1]), x[1], Combine::max); }, {any, 3},
      [](const Arrays& x, P i) -> double {
        return scattered_by(x, i, [](double a, double b) { return std::max(a, b); });
      }));
  table.push_back(by_elements(
      "meet_prod", {{any, 3}, {any, 3}},
      [](const Tensors& x) { return scatter_reduce(x[0], 1, places_for(x[1]), x[1], Combine::prod); }, {any, 3},
      [](const Arrays& x, P i) -> double { return scattered_by(x, i, std::multiplies()); }));
}

}  // namespace

void add_arranging_cases(OpTable& table) {
  add_movements(table);
  table.push_back(by_elements(
      "prelu", {{any, 3}, {3}}, [](const Tensors& x) { return detail::prelu(x[0], x[1]); }, {any, 3},
      [](const Arrays& x, P i) { return x[0][i] * (x[0][i] > 0 ? 1 : x[1][i]); }));
  table.push_back(by_elements(
      "interpolate", {{any, 1, 2}},
      [](const Tensors& x) { return interpolate(x[0], {.scale = 2, .mode = Interpolation::linear}); }, {any, 1, 4},
      [](const Arrays& x, P i) -> double {
        return std::lerp(x[0](i[0], 0, 0), x[0](i[0], 0, 1), std::array{0.0, 0.25, 0.75, 1.0}[i[2]]);
      }));
  table.push_back(by_elements(
      "group_norm", {{any, 4}, {4}}, [](const Tensors& x) { return group_norm(x[0], 2, x[1], {}, 0.5); }, {any, 4},
      [](const Arrays& x, P i) -> double {
        const double half_gap = (x[0][i] - x[0](i[0], i[1] ^ 1)) / 2;
        return x[1][i] * half_gap / std::sqrt(half_gap * half_gap + 0.5);
      }));
  table.push_back(by_elements(
      "group_norm_affine", {{any, 4, 13}, {4}, {4}},
      [](const Tensors& x) { return group_norm(x[0], 2, x[1], x[2], 0.5); }, {any, 4, 13},
      [](const Arrays& x, P i) -> double {
        double mean = 0, variance = 0;
        for (N k = 0; k < 26; ++k) mean += x[0](i[0], i[1] / 2 * 2 + k / 13, k % 13) / 26;
        for (N k = 0; k < 26; ++k) variance += std::pow(x[0](i[0], i[1] / 2 * 2 + k / 13, k % 13) - mean, 2) / 26;
        return (x[0][i] - mean) / std::sqrt(variance + 0.5) * x[1](i[1]) + x[2](i[1]);
      }));
  table.push_back(by_elements(
      "max_pool_dilated", {{any, 1, 6}},
      [](const Tensors& x) { return max_pool1d(x[0], 2, {.stride = 2, .dilation = 2, .ceil_mode = true}); },
      {any, 1, 3},
      [](const Arrays& x, P i) -> double {
        return std::max(x[0](i[0], 0, 2 * i[2]), x[0](i[0], 0, std::min<N>(2 * i[2] + 2, 4)));
      }));
  table.push_back(by_elements(
      "cross_entropy_smoothed", {{2, 3}},
      [](const Tensors& x) {
        return cross_entropy(x[0], tensor({2, -100}), {.ignore_index = -100, .label_smoothing = 0.25});
      },
      {},
      [](const Arrays& x, P) -> double {
        return -0.75 * log_chance(x[0], 0, 2) - sum_of(3, [&](N k) { return log_chance(x[0], 0, k); }) / 12;
      }));
  table.push_back(by_elements(
      "cross_entropy_soft", {{any, 3}, {any, 3}},
      [](const Tensors& x) { return cross_entropy(x[0], x[1], {.reduction = Reduce::none}); }, {any},
      [](const Arrays& x, P i) -> double {
        return -sum_of(3, [&](N k) { return x[1](i[0], k) * log_chance(x[0], i[0], k); });
      }));
  table.push_back(by_elements(
      "nll_loss", {{2, 3}},
      [](const Tensors& x) {
        return nll_loss(x[0], tensor({2, 0}), {.reduction = Reduce::none});
      },
      {2}, [](const Arrays& x, P i) -> double { return -x[0](i[0], 2 - 2 * i[0]); }));
  table.push_back(by_elements(
      "kl_div", {{any, 3}, {any, 3}},
      [](const Tensors& x) { return kl_div(x[0], exp(x[1] / 2), {.reduction = Reduce::none}); }, {any, 3},
      [](const Arrays& x, P i) -> double { return std::exp(x[1][i] / 2) * (x[1][i] / 2 - x[0][i]); }));
  table.push_back(by_elements(
      "cosine_similarity", {{any, 2}, {2}}, [](const Tensors& x) { return cosine_similarity(x[0], x[1]); }, {any},
      [](const Arrays& x, P i) -> double {
        return std::cos(std::atan2(x[0](i[0], 1), x[0](i[0], 0)) - std::atan2(x[1](1), x[1](0)));
      }));
}

}  // namespace pullback::test
