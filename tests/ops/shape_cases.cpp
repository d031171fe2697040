#include <array>
#include "support/op_table.hpp"

namespace pullback::test {
namespace {

const Tensor& dropout_mask() {
  Rng rng{1};
  static const Tensor mask = dropout(ones({any, 3, 4}), 0.5, rng);
  return mask;
}

/// An op on one [any, 3, 4] input. `shape` gives the result's shape from the first extent, and `element` its elements.
OpCase rearrangement(const std::string& name, Tensor (*op)(const Tensor&), Shape (*shape)(std::int64_t),
                     double (*element)(const Array&, const Position&)) {
  return {name,
          {{any, 3, 4}},
          [=](const Tensors& x) { return op(x[0]); },
          [=](const Arrays& x) {
            return tabulate(shape(x[0].extent(0)), [&](const Position& i) { return element(x[0], i); });
          }};
}

void add_scatters(OpTable& table) {
  table.push_back({"index_add",
                   {{3, any}, {4, any}},
                   [](const Tensors& x) {
                     return index_add(x[0], 0, tensor({2, 0, -1, 2}), x[1]);
                   },
                   [](const Arrays& x) {
                     return tabulate(x[0].shape, [&](P i) {
                       return x[0][i] + sum_of(4, [&](N k) { return (k == 1 ? 0 : 2) == i[0] ? x[1](k, i[1]) : 0; });
                     });
                   }});
  table.push_back({"slice_scatter",
                   {{any, 4}, {any, 2}},
                   [](const Tensors& x) { return slice_scatter(x[0], x[1], 1, -3); },
                   [](const Arrays& x) {
                     return tabulate(x[0].shape,
                                     [&](P i) { return i[1] == 1 || i[1] == 2 ? x[1](i[0], i[1] - 1) : x[0][i]; });
                   }});
  table.push_back({"gather_whole_rows",
                   {{3, 4}},
                   [](const Tensors& x) {
                     return gather(x[0], 0, broadcast_to(tensor({2, 0, 2, 1}, {4, 1}), {4, 3}));
                   },
                   [](const Arrays& x) {
                     return tabulate({4, 3}, [&](P i) {
                       return x[0](std::array{2, 0, 2, 1}.at(static_cast<std::size_t>(i[0])), i[1]);
                     });
                   }});
  table.push_back({"scatter_add_to_a_corner",
                   {{3, 3}, {2, 2}},
                   [](const Tensors& x) {
                     return scatter_add(x[0], 1, tensor({2, 2, 0, 1}, {2, 2}), x[1]);
                   },
                   [](const Arrays& x) {
                     return tabulate({3, 3}, [&](P i) {
                       return x[0][i] + (i[0] == 2 ? 0 : sum_of(2, [&](N k) {
                                return (i[0] == 0 ? 2 : k) == i[1] ? x[1](i[0], k) : 0;
                              }));
                     });
                   }});
}

}  // namespace

void add_shape_cases(OpTable& table) {
  using X = const Tensor&;
  using A = const Array&;

  add_scatters(table);
  table.insert(
      table.end(),
      {
          rearrangement(
              "reshape",
              [](X x) {
                return reshape(x, {-1, 6});
              },
              [](N n) {
                return Shape{2 * n, 6};
              },
              [](A x, P i) { return x.values[static_cast<std::size_t>(i[0] * 6 + i[1])]; }),
          rearrangement(
              "slices_of_one",
              [](X x) {
                return slice(x, 2, 0, 2) * slice(x, 2, 1, 3) + slice(x, 2, 0, 4, 2) * slice(slice(x, 1, 1, 2), 2, 2, 4);
              },
              [](N n) {
                return Shape{n, 3, 2};
              },
              [](A x, P i) { return x[i] * x(i[0], i[1], i[2] + 1) + x(i[0], i[1], 2 * i[2]) * x(i[0], 1, i[2] + 2); }),
          rearrangement(
              "takes_of_one",
              [](X x) {
                return take(x, tensor({2, 2}), 1) * take(x, tensor({-3, 2}), 1);
              },
              [](N n) {
                return Shape{n, 2, 4};
              },
              [](A x, P i) { return x(i[0], 2, i[2]) * x(i[0], 2 * i[1], i[2]); }),
          rearrangement(
              "transpose", transpose,
              [](N n) {
                return Shape{n, 4, 3};
              },
              [](A x, P i) { return x(i[0], i[2], i[1]); }),
          rearrangement(
              "permute",
              [](X x) {
                return permute(x, {1, 2, 0});
              },
              [](N n) {
                return Shape{3, 4, n};
              },
              [](A x, P i) { return x(i[2], i[0], i[1]); }),
          rearrangement(
              "broadcast_to",
              [](X x) {
                return broadcast_to(x, {2, x.shape()[0], 3, 4});
              },
              [](N n) {
                return Shape{2, n, 3, 4};
              },
              [](A x, P i) { return x[i]; }),
          rearrangement(
              "slice", [](X x) { return slice(x, 1, 1, 3); },
              [](N n) {
                return Shape{n, 2, 4};
              },
              [](A x, P i) { return x(i[0], i[1] + 1, i[2]); }),
          rearrangement(
              "slice_by_steps", [](X x) { return slice(x, -1, -3, 4, 2); },
              [](N n) {
                return Shape{n, 3, 2};
              },
              [](A x, P i) { return x(i[0], i[1], 1 + 2 * i[2]); }),
          rearrangement(
              "take",
              [](X x) {
                return take(x, tensor({2, 0, -1, 2}, {2, 2}), 1);
              },
              [](N n) {
                return Shape{n, 2, 2, 4};
              },
              [](A x, P i) { return x(i[0], i[1] == 0 && i[2] == 1 ? 0 : 2, i[3]); }),
          rearrangement(
              "split_and_stack", [](X x) { return stack(split(x, 2, 2), -1); },
              [](N n) {
                return Shape{n, 3, 2, 2};
              },
              [](A x, P i) { return x(i[0], i[1], i[2] + 2 * i[3]); }),
          rearrangement(
              "split_by_halves",
              [](X x) {
                return split(reshape(x, {-1, 12}), {1, 3, 4, 7, 9}, 1)[3];
              },
              [](N n) {
                return Shape{n, 3};
              },
              [](A x, P i) { return x(i[0], 1, i[1]); }),
          rearrangement(
              "pad",
              [](X x) {
                return pad(x, {{0, 0}, {1, 0}, {0, 2}}, 0.5);
              },
              [](N n) {
                return Shape{n, 4, 6};
              },
              [](A x, P i) { return i[1] < 1 || i[2] > 3 ? 0.5 : x(i[0], i[1] - 1, i[2]); }),
          rearrangement(
              "gather",
              [](X x) {
                return gather(x, 1, broadcast_to(tensor({2, 0, 2, 1}, {2, 2}), {x.shape()[0], 2, 2}));
              },
              [](N n) {
                return Shape{n, 2, 2};
              },
              [](A x, P i) { return x(i[0], i[2] == 0 ? 2 : i[1], i[2]); }),
          rearrangement(
              "scatter_add", [](X x) { return scatter_add(x, 2, ones(x.shape(), i64), x); },
              [](N n) {
                return Shape{n, 3, 4};
              },
              [](A x, P i) { return x[i] + (i[2] == 1 ? sum_of(4, [&](N k) { return x(i[0], i[1], k); }) : 0); }),
          rearrangement(
              "dropout",
              [](X x) {
                Rng rng{1};
                return dropout(x, 0.5, rng);
              },
              [](N n) {
                return Shape{n, 3, 4};
              },
              [](A x, P i) {
                return dropout_mask().at({i[0], i[1], i[2]}) == 0 ? 0 : 2 * x[i];
              }),
          rearrangement(
              "named", [](X x) { return x.named("h"); },
              [](N n) {
                return Shape{n, 3, 4};
              },
              [](A x, P i) { return x[i]; }),
          rearrangement(
              "detach", [](X x) { return x.detach(); },
              [](N n) {
                return Shape{n, 3, 4};
              },
              [](A x, P i) { return x[i]; }),
          rearrangement(
              "one_hot",
              [](X x) {
                return x * one_hot(tensor({3, 2, 1}), 4, x.dtype());
              },
              [](N n) {
                return Shape{n, 3, 4};
              },
              [](A x, P i) { return i[1] + i[2] == 3 ? x[i] : 0; }),
      });
  table.push_back(
      {"embedding",
       {{3, any}},
       [](const Tensors& x) {
         return embedding(tensor({2, 0, 2}), x[0]);
       },
       [](const Arrays& x) { return tabulate(x[0].shape, [&](P i) { return x[0](i[0] == 1 ? 0 : 2, i[1]); }); }});
  table.push_back({"concat",
                   {{any, 2}, {any, 3}},
                   [](const Tensors& x) {
                     return concat({x[0], x[1], x[0]}, 1);
                   },
                   [](const Arrays& x) {
                     return tabulate({x[0].extent(0), 7},
                                     [&](P i) { return i[1] % 5 < 2 ? x[0](i[0], i[1] % 5) : x[1](i[0], i[1] - 2); });
                   }});
}

}  // namespace pullback::test
