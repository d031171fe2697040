// Matrix products, attention, and linear systems.
#include <cmath>

#include "cases.hpp"
#include "ops/linalg/matmul.hpp"

namespace survey {
namespace {

pb::Tensor product(X x) { return pb::matmul(x[0], x[1]); }

void add_matmul(Cases& cases, const char* name, std::array<double, 2> rows, std::array<double, 2> depth,
                std::array<double, 2> columns) {
  cases.push_back({"matmul", name, [=](Draw& d) {
                     const std::int64_t k = d.size(depth[0], depth[1]);
                     return Work{
                         {d.normal({d.size(rows[0], rows[1]), k}), d.normal({k, d.size(columns[0], columns[1])})},
                         "a @ b",
                         product};
                   }});
}

void add_attention(Cases& cases, const char* name, const char* torch, bool is_causal, double most_queries) {
  cases.push_back({"attention", name, [=](Draw& d) {
                     const std::int64_t batch = d.size(1, 4), heads = d.size(2, 12), keys = d.size(60, 400),
                                        width = 8 * d.size(2, 12);
                     const pb::Shape shape{batch, heads, keys, width};
                     return Work{
                         {d.normal({batch, heads, std::min<std::int64_t>(keys, std::llround(most_queries)), width}),
                          d.normal(shape), d.normal(shape)},
                         torch,
                         [=](X x) { return pb::attention(x[0], x[1], x[2], {.causal = is_causal}); }};
                   }});
}

/// The inputs are the values, the dense side, and the rows and columns of a band around the diagonal.
void add_sparse(Cases& cases, const char* name, const char* torch, double most_rows,
                pb::Tensor (*function)(const pb::SparseTensor&, const pb::Tensor&)) {
  const auto make = [=](Draw& d) {
    const std::int64_t n = d.size(most_rows / 4, most_rows);
    const pb::Tensor band = pb::arange(5 * n);
    const pb::Tensor rows = pb::floor_divide(band, 5);
    const pb::Tensor columns = pb::remainder(rows + pb::remainder(band, 5) - 2, n);
    const pb::Tensor values = d.positive({5 * n}) + 8 * (rows == columns);
    const pb::SparseTensor pattern = pb::sparse_from_triplets(rows, columns, values, {n, n});
    return Work{{values, d.normal({n, d.size(1, 16)}), pb::stack({rows, columns})}, torch, [=](X x) {
                  return function(pattern.with_triplet_values(x[0]), x[1]);
                }};
  };
  cases.push_back({"sparse", name, make, Sort::plain_layout});
}

void add_systems(Cases& cases) {
  const auto add = [&](const char* family, const char* name, const char* torch, double largest,
                       pb::Tensor (*function)(X)) {
    const auto make = [=](Draw& d) {
      const std::int64_t n = d.size(100, largest);
      const pb::Tensor root = d.normal({n, n}), definite = pb::matmul(root, pb::transpose(root)) / n + pb::eye(n);
      Work work{{definite}, torch, function};
      if (std::string_view(torch).find(" b") != std::string_view::npos)
        work.inputs.push_back(d.normal({n, d.size(1, 50)}));
      return work;
    };
    cases.push_back({family, name, make, Sort::plain_layout});
  };
  add("linear_system", "solve", "torch.linalg.solve(a, b)", 1000, [](X x) { return pb::solve(x[0], x[1]); });
  add("linear_system", "cholesky", "torch.linalg.cholesky(a)", 1000, [](X x) { return pb::cholesky(x[0]); });
  add("linear_system", "solve_triangular", "torch.linalg.solve_triangular(a, b, upper=False)", 1000,
      [](X x) { return pb::solve_triangular(x[0], x[1], pb::Triangle::lower); });
  add("linear_system", "inv", "torch.linalg.inv(a)", 600, [](X x) { return pb::inv(x[0]); });
  add("linear_system", "slogdet", "torch.mul(*torch.linalg.slogdet(a))", 600, [](X x) {
    const auto [signs, logs] = pb::slogdet(x[0]);
    return signs * logs;
  });
  add("linear_system", "det", "torch.linalg.det(a * 0.56)", 200, [](X x) { return pb::det(x[0] * 0.56); });
  add("decomposition", "qr", "torch.linalg.qr(a).R", 300, [](X x) { return pb::qr(x[0]).r; });
  add("decomposition", "lstsq", "torch.linalg.lstsq(a, b, driver='gels').solution", 300,
      [](X x) { return pb::lstsq(x[0], x[1]); });
  add("decomposition", "eigh", "torch.linalg.eigh(a).eigenvalues.log().sum()", 300,
      [](X x) { return pb::sum(pb::log(pb::eigh(x[0]).values)); });
  add("decomposition", "svd", "torch.linalg.svd(a).S.log().sum()", 300,
      [](X x) { return pb::sum(pb::log(pb::svd(x[0]).s)); });
  cases.push_back({"matmul", "cdist", [](Draw& d) {
                     const std::int64_t width = d.size(2, 64);
                     return Work{{d.normal({d.size(200, 1000), width}), d.normal({d.size(200, 1000), width}) + 3},
                                 "torch.cdist(a, b)",
                                 [](X x) { return pb::cdist(x[0], x[1]); }};
                   }});
}

}  // namespace

void add_product_cases(Cases& cases) {
  // What an imported model does with a constant weight, but here the packing is timed too.
  cases.push_back({"product", "matmul_packed", [](Draw& d) {
                     const std::int64_t inner = d.size(64, 1000);
                     return Work{{d.normal({d.size(16, 500), inner}), d.normal({d.size(64, 1000), inner})},
                                 "a @ b.T",
                                 [](X x) { return pb::detail::RepeatedFactor(pb::transpose(x[1])).after(x[0]); }};
                   }});
  add_matmul(cases, "square", {150, 700}, {150, 700}, {150, 700});
  add_matmul(cases, "few_rows", {2, 40}, {400, 2000}, {400, 2000});
  add_matmul(cases, "few_columns", {1000, 8000}, {100, 800}, {2, 20});
  add_matmul(cases, "shallow", {400, 2000}, {2, 30}, {400, 2000});
  add_matmul(cases, "deep", {4, 60}, {5000, 50'000}, {4, 60});
  cases.push_back({"matmul", "matrix_vector", [](Draw& d) {
                     const pb::Shape s = d.matrix(2e6);
                     return Work{{d.normal(s), d.normal({s[1]})}, "a @ b", product};
                   }});
  cases.push_back({"matmul", "vector_matrix", [](Draw& d) {
                     const pb::Shape s = d.matrix(2e6);
                     return Work{{d.normal(s), d.normal({s[0]})}, "b @ a", [](X x) { return pb::matmul(x[1], x[0]); }};
                   }});
  cases.push_back({"matmul", "dot", [](Draw& d) {
                     const std::int64_t n = d.size(5e5, 3e6);
                     return Work{{d.normal({n}), d.normal({n})}, "a @ b", product};
                   }});
  cases.push_back(
      {"matmul", "batched", [](Draw& d) {
         const std::int64_t batch = d.size(50, 400), k = d.size(3, 70);
         return Work{{d.normal({batch, d.size(3, 70), k}), d.normal({batch, k, d.size(3, 70)})}, "a @ b", product};
       }});
  cases.push_back(
      {"matmul", "outer", [](Draw& d) {
         const pb::Shape s = d.matrix();
         return Work{{d.normal({s[0]}), d.normal({s[1]})}, "a.outer(b)", [](X x) { return pb::outer(x[0], x[1]); }};
       }});
  cases.push_back(
      {"matmul", "cross", [](Draw& d) {
         const pb::Shape s{d.size(1e5, 4e5), 3};
         return Work{{d.normal(s), d.normal(s)}, "torch.linalg.cross(a, b)", [](X x) { return pb::cross(x[0], x[1]); }};
       }});
  cases.push_back({"matmul", "einsum_rows", [](Draw& d) {
                     const pb::Shape s{d.size(3e4, 1e5), d.size(2, 30)};
                     return Work{{d.normal(s), d.normal(s)}, "torch.einsum('ij,ij->i', a, b)", [](X x) {
                                   return pb::einsum("ij,ij->i", x);
                                 }};
                   }});
  cases.push_back({"matmul", "einsum_heads", [](Draw& d) {
                     const pb::Shape s{d.size(2, 8), d.size(30, 200), d.size(2, 8), d.size(16, 80)};
                     return Work{{d.normal(s), d.normal(s)}, "torch.einsum('bqhd,bkhd->bhqk', a, b)", [](X x) {
                                   return pb::einsum("bqhd,bkhd->bhqk", x);
                                 }};
                   }});
  add_attention(cases, "attention", "F.scaled_dot_product_attention(a, b, c)", false, 1e9);
  add_attention(cases, "causal", "F.scaled_dot_product_attention(a, b, c, is_causal=True)", true, 1e9);
  cases.push_back({"attention", "grouped_one_query", [](Draw& d) {
                     const std::int64_t heads = d.size(2, 8);
                     const pb::Shape cache{1, heads, d.size(1000, 4096), 8 * d.size(8, 16)};
                     return Work{{d.normal({1, 4 * heads, 1, cache[-1]}), d.normal(cache), d.normal(cache)},
                                 "F.scaled_dot_product_attention(a, b, c, enable_gqa=True)",
                                 [](X x) { return pb::attention(x[0], x[1], x[2], {.grouped = true}); }};
                   }});
  add_attention(cases, "one_query", "F.scaled_dot_product_attention(a, b, c)", false, 1);
  add_systems(cases);
  add_sparse(cases, "sparse_matmul", "torch.sparse.mm(torch.sparse_coo_tensor(c, a), b)", 4000, pb::matmul);
  // On a CPU, PyTorch can solve it only as a dense system.
  add_sparse(cases, "sparse_solve", "torch.linalg.solve(torch.sparse_coo_tensor(c, a).to_dense(), b)", 1000, pb::solve);
}

}  // namespace survey
