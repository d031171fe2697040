#include <cmath>
#include "ops/linalg/matmul.hpp"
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

OpCase einsum_case(const std::string& name, const char* subscripts, const std::vector<Shape>& shapes,
                   Array (*formula)(const Arrays&)) {
  return {"einsum_" + name, shapes, [=](const Tensors& x) { return einsum(subscripts, x); }, formula};
}

void add_einsum_cases(OpTable& table) {
  table.push_back(einsum_case("batched", "...ij, ...kj -> ...ki", {{any, 2, 3}, {1, 4, 3}}, [](const Arrays& x) {
    return tabulate({x[0].extent(0), 4, 2},
                    [&](P i) { return sum_of(3, [&](N j) { return x[0](i[0], i[2], j) * x[1](0, i[1], j); }); });
  }));
  table.push_back(einsum_case("three", "j,ij,k", {{3}, {any, 3}, {2}}, [](const Arrays& x) {
    return tabulate({x[1].extent(0), 2},
                    [&](P i) { return sum_of(3, [&](N j) { return x[0](j) * x[1](i[0], j) * x[2](i[1]); }); });
  }));
  table.push_back(einsum_case("rows", "ij,ij->i", {{any, 3}, {any, 3}}, [](const Arrays& x) {
    return tabulate({x[0].extent(0)},
                    [&](P i) { return sum_of(3, [&](N j) { return x[0](i[0], j) * x[1](i[0], j); }); });
  }));
  table.push_back(einsum_case("trace", "iji->j", {{3, any, 3}}, [](const Arrays& x) {
    return tabulate({x[0].extent(1)}, [&](P j) { return sum_of(3, [&](N i) { return x[0](i, j[0], i); }); });
  }));
}

/// q is [batch, 3, 4]; k and v have no batch axis. A fourth input is added to the scores.
OpCase attention_case(const std::string& name, std::vector<Shape> shapes, AttentionOptions (*options)(const Tensors&),
                      bool (*sees)(N query, N key)) {
  return {name, std::move(shapes), [=](const Tensors& x) { return attention(x[0], x[1], x[2], options(x)); },
          [=](const Arrays& x) {
            return tabulate({x[0].extent(0), 3, 2}, [&](P i) {
              const auto weight = [&](N key) {
                const double score = sum_of(4, [&](N d) { return x[0](i[0], i[1], d) * x[1](key, d); }) / 2;
                return sees(i[1], key) ? std::exp(score + (x.size() > 3 ? x[3](i[1], key) : 0)) : 0;
              };
              const double total = sum_of(x[1].extent(0), weight);
              return total == 0 ? 0
                                : sum_of(x[1].extent(0), [&](N key) { return weight(key) * x[2](key, i[2]); }) / total;
            });
          }};
}

void add_attention_cases(OpTable& table) {
  const auto all = [](N, N) { return true; };
  table.push_back(attention_case(
      "attention", {{2, 3, 4}, {any, 4}, {any, 2}}, [](const Tensors&) { return AttentionOptions{}; }, all));
  table.push_back(attention_case(
      "attention_causal", {{any, 3, 4}, {4, 4}, {4, 2}},
      [](const Tensors&) { return AttentionOptions{.causal = true}; }, [](N query, N key) { return key <= query; }));
  table.push_back(attention_case(
      "attention_from_the_end", {{any, 3, 4}, {5, 4}, {5, 2}},
      [](const Tensors&) { return AttentionOptions{.causal_from_end = true}; },
      [](N query, N key) { return key <= query + 2; }));
  table.push_back(attention_case(
      "attention_from_the_end_of_few", {{2, 3, 4}, {2, 4}, {2, 2}},
      [](const Tensors&) { return AttentionOptions{.causal_from_end = true}; },
      [](N query, N key) { return key < query; }));
  table.push_back(attention_case(
      "attention_masked", {{2, 3, 4}, {4, 4}, {4, 2}},
      [](const Tensors&) {
        return AttentionOptions{.mask = arange(4) < tensor({0, 2, 4}, {3, 1})};
      },
      [](N query, N key) { return key < 2 * query; }));
  table.push_back(attention_case(
      "attention_biased", {{2, 3, 4}, {4, 4}, {4, 2}, {3, 4}},
      [](const Tensors& x) { return AttentionOptions{.mask = x[3]}; }, all));
}

}  // namespace

void add_product_cases(OpTable& table) {
  add_einsum_cases(table);
  add_attention_cases(table);
  table.push_back(product_case("matmul", {any, 3}, {3, 4}, {}));
  table.push_back(product_case("matmul_deep", {2, any}, {any, 3}, {}));
  table.push_back(product_case("matmul_shared_right", {2, any, 3}, {3, 2}, {2}));
  table.push_back(product_case("matmul_shared_left", {any, 3}, {2, 3, 2}, {2}));
  table.push_back(product_case("matmul_broadcast", {2, 1, 2, 3}, {3, 3, 2}, {2, 3}));
  table.push_back({"matmul_packed",
                   {{any, 3}, {4, 3}},
                   [](const Tensors& x) { return detail::RepeatedFactor(transpose(x[1])).after(x[0]); },
                   [](const Arrays& x) {
                     return tabulate({x[0].extent(0), 4}, [&](P i) {
                       return sum_of(3, [&](N k) { return x[0](i[0], k) * x[1](i[1], k); });
                     });
                   }});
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
