// Sparse matrices, from triplets that are out of order and meet at one place.
#include "support/op_table.hpp"

namespace pullback::test {
namespace {

// Of a [4, 3] matrix whose row 2 is empty.
const Position triplet_rows{3, 0, 1, 0, 3, 0};
const Position triplet_columns{1, 2, 0, 0, 2, 2};

SparseTensor tall_matrix(const Tensor& values) {
  return sparse_from_triplets(tensor(triplet_rows), tensor(triplet_columns), values, {4, 3});
}

double tall_matrix(const Array& values, N row, N column) {
  double total = 0;
  for (std::size_t i = 0; i < triplet_rows.size(); ++i)
    total += triplet_rows[i] == row && triplet_columns[i] == column ? values.values[i] : 0;
  return total;
}

void add_sparse_products(OpTable& table) {
  table.push_back(by_elements(
      "sparse_matmul", {{6}, {3, 5}}, [](const Tensors& x) { return matmul(tall_matrix(x[0]), x[1]); }, {4, 5},
      [](const Arrays& x, P i) { return sum_of(3, [&](N k) { return tall_matrix(x[0], i[0], k) * x[1](k, i[1]); }); }));
  table.push_back(by_elements(
      "sparse_matmul_transposed_by_vector", {{6}, {4}},
      [](const Tensors& x) { return matmul(transpose(tall_matrix(x[0])), x[1]); }, {3},
      [](const Arrays& x, P i) { return sum_of(4, [&](N k) { return tall_matrix(x[0], k, i[0]) * x[1](k); }); }));
  table.push_back(by_elements(
      "sparse_matmul_on_the_right", {{any, 4}, {6}}, [](const Tensors& x) { return matmul(x[0], tall_matrix(x[1])); },
      {any, 3},
      [](const Arrays& x, P i) { return sum_of(4, [&](N k) { return x[0](i[0], k) * tall_matrix(x[1], k, i[1]); }); }));
  table.push_back(by_elements(
      "dense_from_sparse", {{6}}, [](const Tensors& x) { return tall_matrix(x[0]).to_dense(); }, {4, 3},
      [](const Arrays& x, P i) { return tall_matrix(x[0], i[0], i[1]); }));
}

void add_sparse_systems(OpTable& table) {
  // [[0, p], [q, r]], which needs a pivot.
  const auto pivoted = [](const Tensors& x) {
    return solve(sparse_from_csr(tensor({0, 1, 3}), tensor({1, 0, 1}), x[0] + 5, {2, 2}), x[1]);
  };
  table.push_back(by_elements("sparse_solve", {{3}, {2, 3}}, pivoted, {2, 3}, [](const Arrays& x, P i) {
    const double second = x[1](0, i[1]) / (x[0](0) + 5);
    return i[0] == 1 ? second : (x[1](1, i[1]) - (x[0](2) + 5) * second) / (x[0](1) + 5);
  }));

  // [[p, q], [q, r]], with a large diagonal.
  const auto definite = [](const Tensors& x) {
    const Tensor values = x[0][tensor({0, 1, 1, 2})] + tensor({6, 0, 0, 6});
    return solve(sparse_from_csr(tensor({0, 2, 4}), tensor({0, 1, 0, 1}), values, {2, 2}), x[1]);
  };
  table.push_back(by_elements("sparse_solve_definite", {{3}, {2}}, definite, {2}, [](const Arrays& x, P i) {
    const std::array diagonal{x[0](0) + 6, x[0](2) + 6};
    const double corner = x[0](1);
    const double other = diagonal[static_cast<std::size_t>(1 - i[0])];
    return (other * x[1](i[0]) - corner * x[1](1 - i[0])) / (diagonal[0] * diagonal[1] - corner * corner);
  }));
}

}  // namespace

void add_sparse_cases(OpTable& table) {
  add_sparse_products(table);
  add_sparse_systems(table);
}

}  // namespace pullback::test
