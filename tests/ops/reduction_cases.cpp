#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/op_table.hpp"

namespace pullback::test {
namespace {

using Fold = double (*)(const Values&);

double total_of(const Values& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double mean_of(const Values& x) { return total_of(x) / static_cast<double>(x.size()); }
double largest_of(const Values& x) { return *std::ranges::max_element(x); }
double mean_square_of(const Values& x) {
  return std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / static_cast<double>(x.size());
}
double variance_of(const Values& x) { return mean_square_of(x) - mean_of(x) * mean_of(x); }
double log_total_exp(const Values& x) {
  return std::log(
      std::accumulate(x.begin(), x.end(), 0.0, [](double total, double term) { return total + std::exp(term); }));
}

/// The elements along one axis, through `at`.
Values line_through(const Array& x, Position at, int axis) {
  Values line;
  for (std::int64_t k = 0; k < x.extent(axis); ++k) {
    at[static_cast<std::size_t>(axis)] = k;
    line.push_back(x[at]);
  }
  return line;
}

/// Adds rows for all axes, the middle one, the last one kept, and two that are not neighbours.
void add_reduction(OpTable& table, const std::string& name, Tensor (*whole)(const Tensor&),
                   Tensor (*along)(const Tensor&, const Axes&, Flag), Fold fold) {
  table.push_back({name,
                   {{5, 4}},
                   [=](const Tensors& x) { return whole(x[0]); },
                   [=](const Arrays& x) {
                     return Array{{}, {fold(x[0].values)}};
                   }});
  table.push_back({name + "_middle",
                   {{any, 3, 2}},
                   [=](const Tensors& x) { return along(x[0], 1, false); },
                   [=](const Arrays& x) {
                     return tabulate({x[0].extent(0), 2}, [&](const Position& i) {
                       return fold(line_through(x[0], {i[0], 0, i[1]}, 1));
                     });
                   }});
  table.push_back(
      {name + "_last_kept",
       {{any, 4}},
       [=](const Tensors& x) { return along(x[0], -1, true); },
       [=](const Arrays& x) {
         return tabulate({x[0].extent(0), 1}, [&](const Position& i) { return fold(line_through(x[0], i, 1)); });
       }});
  table.push_back({name + "_outer_axes",
                   {{2, any, 3}},
                   [=](const Tensors& x) {
                     return along(x[0], {0, 2}, false);
                   },
                   [=](const Arrays& x) {
                     return tabulate({x[0].extent(1)}, [&](const Position& i) {
                       return fold(tabulate({2, 3}, [&](const Position& k) { return x[0](k[0], i[0], k[1]); }).values);
                     });
                   }});
}

/// An op that keeps the shape, and whose element depends on its `line` and its place in it.
void add_along_lines(OpTable& table, const std::string& name, Tensor (*op)(const Tensor&, Index),
                     double (*element)(const Values& line, std::size_t place)) {
  for (const int axis : {0, 1}) {
    table.push_back({name + std::to_string(axis),
                     {{any, 3}},
                     [=](const Tensors& x) { return op(x[0], axis); },
                     [=](const Arrays& x) {
                       return tabulate(x[0].shape, [&](const Position& i) {
                         return element(line_through(x[0], i, axis),
                                        static_cast<std::size_t>(i[static_cast<std::size_t>(axis)]));
                       });
                     }});
  }
}

}  // namespace

void add_reduction_cases(OpTable& table) {
  add_reduction(table, "sum", sum, sum, total_of);
  add_reduction(table, "mean", mean, mean, mean_of);
  add_reduction(table, "max", max, max, largest_of);
  add_reduction(table, "logsumexp", logsumexp, logsumexp, log_total_exp);
  add_reduction(table, "min", min, min, [](const Values& x) { return *std::ranges::min_element(x); });
  add_reduction(table, "prod", prod, prod,
                [](const Values& x) { return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies()); });
  add_reduction(table, "norm", norm, norm,
                [](const Values& x) { return std::sqrt(mean_square_of(x) * static_cast<double>(x.size())); });
  add_reduction(
      table, "var", [](const Tensor& x) { return var(x); },
      [](const Tensor& x, const Axes& axes, Flag keep) { return var(x, axes, keep); }, variance_of);
  add_reduction(
      table, "std", [](const Tensor& x) { return std(x, Ddof(1)); },
      [](const Tensor& x, const Axes& axes, Flag keep) { return std(x, axes, keep, Ddof(1)); },
      [](const Values& x) { return std::sqrt(variance_of(x) / (1 - 1 / static_cast<double>(x.size()))); });
  add_along_lines(table, "cumsum", cumsum,
                  [](const Values& x, std::size_t i) { return std::accumulate(x.data(), x.data() + i + 1, 0.0); });
  table.push_back({"layer_norm",
                   {{any, 5}, {5}, {5}},
                   [](const Tensors& x) { return layer_norm(x[0], {5}, x[1], x[2], 0.125); },
                   [](const Arrays& x) {
                     return tabulate(x[0].shape, [&](const Position& i) {
                       const Values line = line_through(x[0], i, 1);
                       return (x[0][i] - mean_of(line)) / std::sqrt(variance_of(line) + 0.125) * x[1][i] + x[2][i];
                     });
                   }});
  table.push_back({"rms_norm",
                   {{any, 5}, {5}},
                   [](const Tensors& x) { return rms_norm(x[0], {5}, x[1], 0.125); },
                   [](const Arrays& x) {
                     return tabulate(x[0].shape, [&](const Position& i) {
                       return x[0][i] / std::sqrt(mean_square_of(line_through(x[0], i, 1)) + 0.125) * x[1][i];
                     });
                   }});
  table.push_back({"batch_norm",
                   {{5, any}, {any}, {any}},
                   [](const Tensors& x) { return batch_norm(x[0], {}, {}, x[1], x[2], 0.125); },
                   [](const Arrays& x) {
                     return tabulate(x[0].shape, [&](const Position& i) {
                       const Values line = line_through(x[0], i, 0);
                       return (x[0][i] - mean_of(line)) / std::sqrt(variance_of(line) + 0.125) * x[1][i] + x[2][i];
                     });
                   }});
  table.push_back({"batch_norm_given",
                   {{2, any, 2}, {any}, {any}, {any}, {any}},
                   [](const Tensors& x) { return batch_norm(x[0], x[1], x[2], x[3], x[4], 0.125); },
                   [](const Arrays& x) {
                     return tabulate(x[0].shape, [&](P i) {
                       return (x[0][i] - x[1](i[1])) / std::sqrt(x[2](i[1]) + 0.125) * x[3](i[1]) + x[4](i[1]);
                     });
                   },
                   {0.5, 2}});
  table.push_back(
      {"layer_norm_bare",
       {{any, 5}},
       [](const Tensors& x) { return layer_norm(x[0], {5}, {}, {}, 0.125) + rms_norm(x[0], {5}, {}, 0.125); },
       [](const Arrays& x) {
         return tabulate(x[0].shape, [&](P i) {
           const Values line = line_through(x[0], i, 1);
           return (x[0][i] - mean_of(line)) / std::sqrt(variance_of(line) + 0.125) +
                  x[0][i] / std::sqrt(mean_square_of(line) + 0.125);
         });
       }});
  table.push_back({"argmin",
                   {{4, any}},
                   [](const Tensors& x) { return argmin(x[0], 0); },
                   [](const Arrays& x) {
                     return tabulate({x[0].extent(1)}, [&](P i) {
                       const Values line = line_through(x[0], {0, i[0]}, 0);
                       return static_cast<double>(std::ranges::min_element(line) - line.begin());
                     });
                   }});
  table.push_back({"topk",
                   {{5, any}},
                   [](const Tensors& x) { return topk(x[0], 2, 0).values; },
                   [](const Arrays& x) {
                     return tabulate({2, x[0].extent(1)}, [&](P i) {
                       Values line = line_through(x[0], i, 0);
                       std::ranges::sort(line, std::greater());
                       return line[static_cast<std::size_t>(i[0])];
                     });
                   }});
  add_along_lines(table, "softmax", softmax,
                  [](const Values& x, std::size_t i) { return std::exp(x[i] - log_total_exp(x)); });
  add_along_lines(table, "log_softmax", log_softmax,
                  [](const Values& x, std::size_t i) { return x[i] - log_total_exp(x); });
  table.push_back(
      {"sum_rows",
       {{any, 3}},
       [](const Tensors& x) { return sum(x[0], 0); },
       [](const Arrays& x) {
         return tabulate({3}, [&](const Position& i) { return total_of(line_through(x[0], {0, i[0]}, 0)); });
       }});
  table.push_back({"argmax",
                   {{any, 4}},
                   [](const Tensors& x) { return argmax(x[0], 1); },
                   [](const Arrays& x) {
                     return tabulate({x[0].extent(0)}, [&](const Position& i) {
                       const Values line = line_through(x[0], {i[0], 0}, 1);
                       return static_cast<double>(std::ranges::max_element(line) - line.begin());
                     });
                   }});
  table.push_back({"cross_entropy",
                   {{4, 3}},
                   [](const Tensors& x) {
                     return cross_entropy(x[0], tensor({0, 1, 2, 0}));
                   },
                   [](const Arrays& x) {
                     return Array{{},
                                  {sum_of(4,
                                          [&](std::int64_t row) {
                                            return log_total_exp(line_through(x[0], {row, 0}, 1)) - x[0](row, row % 3);
                                          }) /
                                   4}};
                   }});
}

}  // namespace pullback::test
