// Ops that work along axes, move elements, or pick them by index.
#include "cases.hpp"

namespace survey {
namespace {

/// On the first, the middle and the last axis. In the expression, that is `i`.
void add_on_each_axis(Cases& cases, const char* family, const char* name, const char* torch,
                      pb::Tensor (*function)(T, int)) {
  for (const int axis : {0, 1, 2}) {
    cases.push_back({family, text(name, "_", axis), [=](Draw& d) {
                       return Work{{d.normal(d.cube())}, text("(lambda i: ", torch, ")(", axis, ")"), [=](X x) {
                                     return function(x[0], axis);
                                   }};
                     }});
  }
}

void add_on_cube(Cases& cases, const char* family, const char* name, const char* torch, pb::Tensor (*function)(T)) {
  cases.push_back({family, name, [=](Draw& d) {
                     return Work{{d.normal(d.cube())}, torch, [=](X x) { return function(x[0]); }};
                   }});
}

void add_reductions(Cases& cases) {
  add_on_each_axis(cases, "reduction", "sum", "a.sum(i)", [](T x, int i) { return pb::sum(x, i); });
  add_on_each_axis(cases, "reduction", "max", "a.amax(i)", [](T x, int i) { return pb::max(x, i); });
  add_on_each_axis(cases, "reduction", "argmax", "a.argmax(i)", [](T x, int i) { return pb::argmax(x, i); });
  add_on_each_axis(cases, "reduction", "norm", "torch.linalg.vector_norm(a, dim=i)",
                   [](T x, int i) { return pb::norm(x, i); });
  add_on_each_axis(cases, "reduction", "var", "a.var(i, correction=0)", [](T x, int i) { return pb::var(x, i); });
  add_on_each_axis(cases, "reduction", "cumsum", "a.cumsum(i)", [](T x, int i) { return pb::cumsum(x, i); });
  add_on_each_axis(cases, "reduction", "prod", "(1 + a / 64).prod(i)",
                   [](T x, int i) { return pb::prod(1 + x / 64, i); });
  add_on_each_axis(cases, "softmax", "softmax", "a.softmax(i)", [](T x, int i) { return pb::softmax(x, i); });
  add_on_each_axis(cases, "softmax", "log_softmax", "a.log_softmax(i)",
                   [](T x, int i) { return pb::log_softmax(x, i); });
  add_on_each_axis(cases, "softmax", "logsumexp", "a.logsumexp(i)", [](T x, int i) { return pb::logsumexp(x, i); });
  add_on_cube(cases, "reduction", "sum_all", "a.sum()", [](T x) { return pb::sum(x); });
  add_on_cube(cases, "reduction", "mean_outer", "a.mean((0, 2))", [](T x) { return pb::mean(x, {0, 2}); });
  add_on_cube(cases, "reduction", "min", "a.amin(1)", [](T x) { return pb::min(x, 1); });
  add_on_cube(cases, "reduction", "argmin", "a.argmin(2)", [](T x) { return pb::argmin(x, 2); });
  add_on_cube(cases, "reduction", "std_all", "a.std(correction=0)", [](T x) { return pb::std(x); });
  add_on_cube(cases, "reduction", "count", "(a > 0).sum(1)", [](T x) { return pb::sum(x > 0, 1); });
  add_on_cube(cases, "reduction", "topk", "a.topk(2).values", [](T x) { return pb::topk(x, 2).values; });
  add_on_cube(cases, "reduction", "sort", "a.sort(stable=True).values", [](T x) { return pb::sort(x); });
  add_on_cube(cases, "reduction", "cumprod", "(1 + a / 64).cumprod(2)", [](T x) { return pb::cumprod(1 + x / 64, 2); });
  add_on_cube(cases, "reduction", "any", "(a > 2).any(2)", [](T x) { return pb::any(x > 2, 2); });
  add_on_cube(cases, "reduction", "norm_3", "torch.linalg.vector_norm(a, 3, 2)",
              [](T x) { return pb::vector_norm(x, 3, 2); });
  add_on_cube(cases, "softmax", "logsumexp_all", "a.logsumexp((0, 1, 2))", [](T x) { return pb::logsumexp(x); });
  cases.push_back(
      {"reduction", "sum_narrow", [](Draw& d) {
         return Work{{d.normal({d.size(1e5, 4e5), d.size(2, 6)})}, "a.sum(1)", [](X x) { return pb::sum(x[0], 1); }};
       }});
}

void add_movements(Cases& cases) {
  add_on_each_axis(cases, "shape", "concat", "torch.cat([a, a], i)", [](T x, int i) { return pb::concat({x, x}, i); });
  add_on_each_axis(cases, "shape", "split_stack", "torch.stack(a.split(1, i))",
                   [](T x, int i) { return pb::stack(pb::split(x, x.shape()[i], i)); });
  add_on_cube(cases, "shape", "permute", "a.permute(2, 0, 1).flatten()", [](T x) {
    return pb::reshape(pb::permute(x, {2, 0, 1}), {-1});
  });
  add_on_cube(cases, "shape", "swap_outer", "a.permute(1, 0, 2).flatten()", [](T x) {
    return pb::reshape(pb::permute(x, {1, 0, 2}), {-1});
  });
  add_on_cube(cases, "shape", "every_other", "a[:, :, ::2] * 2",
              [](T x) { return pb::slice(x, 2, 0, x.shape()[2], 2) * 2; });
  add_on_cube(cases, "shape", "pad", "F.pad(a, (1, 2, 3, 0))", [](T x) {
    return pb::pad(x, {{0, 0}, {3, 0}, {1, 2}});
  });
  add_on_cube(cases, "shape", "flip", "a.flip(1)", [](T x) { return pb::flip(x, 1); });
  add_on_cube(cases, "shape", "roll", "a.roll(1, 1)", [](T x) { return pb::roll(x, 1, 1); });
  add_on_cube(cases, "shape", "tile", "a.tile(2, 1)", [](T x) { return pb::tile(x, {2, 1}); });
  add_on_cube(cases, "shape", "repeat", "a.repeat_interleave(2, 1)", [](T x) { return pb::repeat(x, 2, 1); });
  add_on_cube(cases, "shape", "diff", "a.diff()", [](T x) { return pb::diff(x); });
  add_on_cube(cases, "shape", "pad_edge", "F.pad(a, (1, 2, 3, 0), 'replicate')", [](T x) {
    return pb::pad(x, {{0, 0}, {3, 0}, {1, 2}}, pb::PadMode::edge);
  });
  add_on_cube(cases, "shape", "tril", "a.tril()", [](T x) { return pb::tril(x); });
  add_on_cube(cases, "index", "masked_fill", "a.masked_fill(a > 0, 1)",
              [](T x) { return pb::masked_fill(x, x > 0, 1); });
  add_on_cube(cases, "index", "mask", "a[a > 0]", [](T x) { return x[x > 0]; });
  add_on_cube(cases, "index", "nonzero", "torch.stack((a > 1).nonzero(as_tuple=True))",
              [](T x) { return pb::stack(pb::nonzero(x > 1)); });
  add_on_cube(cases, "index", "searchsorted", "torch.searchsorted(torch.arange(-500, 500), a * 100)",
              [](T x) { return pb::searchsorted(pb::arange(-500, 500), x * 100); });
  add_on_cube(cases, "shape", "slice_scatter", "a.slice_scatter(a[:, :1] * 2, 1, 1, 2)",
              [](T x) { return pb::slice_scatter(x, pb::slice(x, 1, 0, 1) * 2, 1, 1); });
}

void add_lookups(Cases& cases, int axis) {
  const auto add = [&](const char* name, const std::function<Work(Draw&, const pb::Shape&)>& make) {
    cases.push_back({"index", text(name, "_", axis), [=](Draw& d) { return make(d, d.cube(5e5)); }});
  };
  add("take", [=](Draw& d, const pb::Shape& s) {
    return Work{{d.normal(s), d.below(s[axis], {s[axis]})}, text("a.index_select(", axis, ", b)"), [=](X x) {
                  return pb::take(x[0], x[1], axis);
                }};
  });
  add("gather", [=](Draw& d, const pb::Shape& s) {
    return Work{{d.normal(s), d.below(s[axis], s)}, text("a.gather(", axis, ", b)"), [=](X x) {
                  return pb::gather(x[0], axis, x[1]);
                }};
  });
  add("scatter_add", [=](Draw& d, const pb::Shape& s) {
    return Work{{d.normal(s), d.below(s[axis], s), d.normal(s)}, text("a.scatter_add(", axis, ", b, c)"), [=](X x) {
                  return pb::scatter_add(x[0], axis, x[1], x[2]);
                }};
  });
  add("scatter", [=](Draw& d, const pb::Shape& s) {
    // No place is written twice, since PyTorch leaves open which value then counts.
    return Work{{d.normal(s), pb::argsort(d.normal(s), axis), d.normal(s)},
                text("a.scatter(", axis, ", b, c)"),
                [=](X x) { return pb::scatter(x[0], axis, x[1], x[2]); }};
  });
  add("scatter_max", [=](Draw& d, const pb::Shape& s) {
    return Work{{d.normal(s), d.below(s[axis], s), d.normal(s)},
                text("a.scatter_reduce(", axis, ", b, c, 'amax')"),
                [=](X x) { return pb::scatter_reduce(x[0], axis, x[1], x[2], pb::Combine::max); }};
  });
  add("scatter_prod", [=](Draw& d, const pb::Shape& s) {
    return Work{{d.positive(s), d.below(s[axis], s), d.positive(s)},
                text("a.scatter_reduce(", axis, ", b, c, 'prod')"),
                [=](X x) { return pb::scatter_reduce(x[0], axis, x[1], x[2], pb::Combine::prod); }};
  });
  add("index_add", [=](Draw& d, const pb::Shape& s) {
    return Work{{d.normal(s), d.below(s[axis], {s[axis]}), d.normal(s)},
                text("a.index_add(", axis, ", b, c)"),
                [=](X x) { return pb::index_add(x[0], axis, x[1], x[2]); }};
  });
}

}  // namespace

void add_axis_cases(Cases& cases) {
  add_reductions(cases);
  add_movements(cases);
  for (const int axis : {0, 1, 2}) add_lookups(cases, axis);
  cases.push_back({"index", "one_hot", [](Draw& d) {
                     const pb::Shape s = d.matrix();
                     return Work{{d.below(s[1], {s[0]})}, text("F.one_hot(a, ", s[1], ")"), [=](X x) {
                                   return pb::one_hot(x[0], s[1], pb::i64);
                                 }};
                   }});
}

}  // namespace survey
