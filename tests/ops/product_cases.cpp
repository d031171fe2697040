#include "support/op_table.hpp"

namespace pullback::test {
namespace {

/// `batch` is the broadcast of the leading axes.
OpCase product_case(const std::string& name, const Shape& left, const Shape& right, const Shape& batch) {
  return {name,
          {left, right},
          [](const Tensors& x) { return matmul(x[0], x[1]); },
          [=](const Arrays& x) {
            Shape shape = batch;
            shape.push_back(x[0].extent(-2));
            shape.push_back(x[1].extent(-1));
            return tabulate(shape, [&](const Position& i) {
              Position in_left = i, in_right = i;
              return sum_of(x[0].extent(-1), [&](std::int64_t k) {
                in_left.back() = in_right[i.size() - 2] = k;
                return x[0][in_left] * x[1][in_right];
              });
            });
          }};
}

}  // namespace

void add_product_cases(OpTable& table) {
  table.push_back(product_case("matmul", {any, 3}, {3, 4}, {}));
  table.push_back(product_case("matmul_deep", {2, any}, {any, 3}, {}));
  table.push_back(product_case("matmul_shared_right", {2, any, 3}, {3, 2}, {2}));
  table.push_back(product_case("matmul_shared_left", {any, 3}, {2, 3, 2}, {2}));
  table.push_back(product_case("matmul_broadcast", {2, 1, 2, 3}, {3, 3, 2}, {2, 3}));
  const auto product = [](const Tensors& x) { return matmul(x[0], x[1]); };
  table.push_back({"matmul_vectors", {{any}, {any}}, product, [](const Arrays& x) {
                     return Array{{}, {sum_of(x[0].extent(0), [&](std::int64_t k) { return x[0](k) * x[1](k); })}};
                   }});
  table.push_back({"matmul_by_vector", {{any, 3}, {3}}, product, [](const Arrays& x) {
                     return tabulate({x[0].extent(0)}, [&](const Position& i) {
                       return sum_of(3, [&](std::int64_t k) { return x[0](i[0], k) * x[1](k); });
                     });
                   }});
}

}  // namespace pullback::test
