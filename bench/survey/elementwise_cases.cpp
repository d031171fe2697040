// Pointwise ops, activations and losses.
#include "cases.hpp"

namespace survey {
namespace {

void add_functions(Cases& cases) {
  const auto unary = [&](const char* family, const char* name, const char* torch, pb::Tensor (*function)(T),
                         bool is_positive = false) {
    cases.push_back({family, name, [=](Draw& d) {
                       return Work{{is_positive ? d.positive(d.matrix()) : d.normal(d.matrix())}, torch, [=](X x) {
                                     return function(x[0]);
                                   }};
                     }});
  };
  unary("pointwise", "exp", "a.exp()", pb::exp);
  unary("pointwise", "log", "a.log()", pb::log, true);
  unary("pointwise", "sqrt", "a.sqrt()", pb::sqrt, true);
  unary("pointwise", "square", "a.square()", pb::square);
  unary("pointwise", "abs", "a.abs()", pb::abs);
  unary("pointwise", "sign", "a.sign()", pb::sign);
  unary("pointwise", "sin", "a.sin()", pb::sin);
  unary("pointwise", "cos", "a.cos()", pb::cos);
  unary("pointwise", "expm1", "a.expm1()", pb::expm1);
  unary("pointwise", "log1p", "a.log1p()", pb::log1p, true);
  unary("pointwise", "erf", "a.erf()", pb::erf);
  unary("pointwise", "tan", "(a * 0.25).tan()", [](T x) { return pb::tan(x * 0.25); });
  unary("pointwise", "negate", "-a", [](T x) { return -x; });
  unary("pointwise", "cube", "a ** 3", [](T x) { return pb::pow(x, 3); });
  unary(
      "pointwise", "power", "a ** 1.7", [](T x) { return pb::pow(x, 1.7); }, true);
  unary("pointwise", "clip", "a.clamp(-0.5, 1)", [](T x) { return pb::clip(x, -0.5, 1); });
  unary("pointwise", "to_f64", "a.double() + 1", [](T x) { return x.to(pb::f64) + 1; });
  unary("pointwise", "to_f32", "a.float() + 1", [](T x) { return x.to(pb::f32) + 1; });
  unary("pointwise", "to_i64", "a.long()", [](T x) { return x.to(pb::i64); });
  unary("pointwise", "to_boolean", "a.bool()", [](T x) { return x.to(pb::boolean); });
  unary("pointwise", "to_bf16", "a.detach().bfloat16().float()",
        [](T x) { return x.detach().to(pb::bf16).to(pb::f32); });
  unary("pointwise", "to_f16", "a.detach().half().float()", [](T x) { return x.detach().to(pb::f16).to(pb::f32); });
  unary("pointwise", "atan", "a.atan()", pb::atan);
  unary("pointwise", "sinh", "a.sinh()", pb::sinh);
  unary("pointwise", "cosh", "a.cosh()", pb::cosh);
  unary("pointwise", "asinh", "a.asinh()", pb::asinh);
  unary("pointwise", "floor", "a.floor()", pb::floor);
  unary("pointwise", "ceil", "a.ceil()", pb::ceil);
  unary("pointwise", "round", "a.round()", pb::round);
  unary("pointwise", "isnan", "a.isnan()", pb::isnan);
  unary("pointwise", "isinf", "a.isinf()", pb::isinf);
  unary("pointwise", "isfinite", "a.isfinite()", pb::isfinite);
  unary("pointwise", "rsqrt", "a.rsqrt()", pb::rsqrt, true);
  unary("pointwise", "log2", "a.log2()", pb::log2, true);
  unary("pointwise", "log10", "a.log10()", pb::log10, true);
  unary(
      "pointwise", "asin", "(a / 2).asin()", [](T x) { return pb::asin(x / 2); }, true);
  unary(
      "pointwise", "acos", "(a / 2).acos()", [](T x) { return pb::acos(x / 2); }, true);
  unary(
      "pointwise", "atanh", "(a / 2).atanh()", [](T x) { return pb::atanh(x / 2); }, true);
  unary(
      "special", "erfinv", "(a / 2).erfinv()", [](T x) { return pb::erfinv(x / 2); }, true);
  // PyTorch has no slope by the shape.
  unary(
      "special", "gammainc", "torch.special.gammainc(torch.full_like(a, 2.5), a)",
      [](T x) { return pb::gammainc(2.5, x); }, true);
  unary(
      "special", "gammaincc", "torch.special.gammaincc(torch.full_like(a, 2.5), a)",
      [](T x) { return pb::gammaincc(2.5, x); }, true);
  unary("special", "bessel_i", "torch.special.i0(a)", [](T x) { return pb::bessel_i(0, x); });
  // PyTorch lacks these two, so it is given closed forms, which are less work.
  unary(
      "special", "bessel_j", "(2 / (torch.pi * a)).sqrt() * a.sin()", [](T x) { return pb::bessel_j(0.5, x); }, true);
  unary(
      "special", "betainc", "(a / 2) ** 2 * (6 - 4 * a + 0.75 * a ** 2)", [](T x) { return pb::betainc(2, 3, x / 2); },
      true);
  unary(
      "special", "logit", "(a / 2).logit()", [](T x) { return pb::logit(x / 2); }, true);
  unary(
      "pointwise", "acosh", "(a + 1).acosh()", [](T x) { return pb::acosh(x + 1); }, true);
  unary("pointwise", "cbrt", "a ** (1 / 3)", pb::cbrt, true);
  unary("special", "erfc", "a.erfc()", pb::erfc);
  unary("special", "log_ndtr", "torch.special.log_ndtr(a)", pb::log_ndtr);
  unary("special", "lgamma", "a.lgamma()", pb::lgamma, true);
  unary("special", "digamma", "a.digamma()", pb::digamma, true);
  unary("activation", "log_sigmoid", "F.logsigmoid(a)", pb::log_sigmoid);
  unary("activation", "hardswish", "F.hardswish(a)", pb::hardswish);
  unary("activation", "mish", "F.mish(a)", pb::mish);
  unary("activation", "sigmoid", "a.sigmoid()", pb::sigmoid);
  unary("activation", "tanh", "a.tanh()", pb::tanh);
  unary("activation", "relu", "a.relu()", pb::relu);
  unary("activation", "softplus", "F.softplus(a)", pb::softplus);
  unary("activation", "gelu", "F.gelu(a)", pb::gelu);
  unary("activation", "gelu_tanh", "F.gelu(a, approximate='tanh')", pb::gelu_tanh);
  unary("activation", "silu", "F.silu(a)", pb::silu);
  unary("activation", "leaky_relu", "F.leaky_relu(a)", [](T x) { return pb::leaky_relu(x); });
  unary("activation", "elu", "F.elu(a)", [](T x) { return pb::elu(x); });
  unary("activation", "step", "(a >= 0).to(a.dtype)", [](T x) { return pb::step(x.detach()); });
}

void add_pairs(Cases& cases) {
  const auto binary = [&](const char* family, const char* name, const char* torch, pb::Tensor (*function)(T, T)) {
    cases.push_back(
        {family, name, [=](Draw& d) {
           const pb::Shape shape = d.matrix();
           return Work{{d.positive(shape), d.positive(shape)}, torch, [=](X x) { return function(x[0], x[1]); }};
         }});
  };
  binary("pointwise", "add", "a + b", [](T a, T b) { return a + b; });
  binary("pointwise", "subtract", "a - b", [](T a, T b) { return a - b; });
  binary("pointwise", "multiply", "a * b", [](T a, T b) { return a * b; });
  binary("pointwise", "divide", "a / b", [](T a, T b) { return a / b; });
  binary("pointwise", "pow", "a ** b", [](T a, T b) { return pb::pow(a, b); });
  binary("pointwise", "atan2", "a.atan2(b)", [](T a, T b) { return pb::atan2(a, b); });
  binary("pointwise", "maximum", "a.maximum(b)", [](T a, T b) { return pb::maximum(a, b); });
  binary("pointwise", "minimum", "a.minimum(b)", [](T a, T b) { return pb::minimum(a, b); });
  binary("pointwise", "where", "torch.where(b > 1, a, b)", [](T a, T b) { return pb::where(b > 1, a, b); });
  binary("pointwise", "compare", "(a == b) | ~((a != b) & (a >= b))",
         [](T a, T b) { return (a == b) | !((a != b) & (a >= b)); });
  binary("pointwise", "hypot", "a.hypot(b)", [](T a, T b) { return pb::hypot(a, b); });
  binary("pointwise", "remainder", "a.remainder(b)", [](T a, T b) { return pb::remainder(a, b); });
  binary("pointwise", "floor_divide", "a.detach() // b.detach()",
         [](T a, T b) { return pb::floor_divide(a.detach(), b.detach()); });
  binary("special", "logaddexp", "a.logaddexp(b)", [](T a, T b) { return pb::logaddexp(a, b); });
  binary("special", "xlogy", "a.xlogy(b)", [](T a, T b) { return pb::xlogy(a, b); });
  binary("loss", "kl_div", "F.kl_div(a, b, reduction='batchmean')",
         [](T a, T b) { return pb::kl_div(a, b, {pb::Reduce::batch_mean}); });
  binary("loss", "cosine_similarity", "F.cosine_similarity(a, b)",
         [](T a, T b) { return pb::cosine_similarity(a, b); });
  binary("loss", "soft_targets", "F.cross_entropy(a, b)", [](T a, T b) { return pb::cross_entropy(a, b); });
  binary("loss", "mse", "F.mse_loss(a, b)", [](T a, T b) { return pb::mse_loss(a, b); });
  binary("loss", "squared", "F.mse_loss(a, b, reduction='sum') / (2 * len(a))",
         [](T a, T b) { return pb::squared_loss(a, b); });
  binary("loss", "l1", "F.l1_loss(a, b)", [](T a, T b) { return pb::l1_loss(a, b); });
  binary("loss", "huber", "F.huber_loss(a, b, delta=0.3)", [](T a, T b) { return pb::huber_loss(a, b, 0.3); });
  binary("loss", "bce_with_logits", "F.binary_cross_entropy_with_logits(a, b)",
         [](T a, T b) { return pb::bce_with_logits(a, b); });
}

}  // namespace

void add_elementwise_cases(Cases& cases) {
  add_functions(cases);
  add_pairs(cases);
  cases.push_back({"pointwise", "add_row", [](Draw& d) {
                     const pb::Shape shape = d.matrix();
                     return Work{{d.normal(shape), d.normal({shape[1]})}, "a + b", [](X x) { return x[0] + x[1]; }};
                   }});
  cases.push_back({"pointwise", "scale_middle", [](Draw& d) {
                     const pb::Shape shape = d.cube();
                     return Work{{d.normal(shape), d.normal({shape[1], 1})}, "a * b", [](X x) { return x[0] * x[1]; }};
                   }});
  for (const bool has_many : {false, true}) {
    cases.push_back({"loss", has_many ? "cross_entropy_many" : "cross_entropy_few", [=](Draw& d) {
                       const std::int64_t classes = has_many ? d.size(5000, 60'000) : d.size(2, 100),
                                          rows = has_many ? d.size(20, 100) : d.size(5000, 30'000);
                       return Work{{d.normal({rows, classes}), d.below(classes, {rows})},
                                   "F.cross_entropy(a, b)",
                                   [](X x) { return pb::cross_entropy(x[0], x[1]); }};
                     }});
  }
}

}  // namespace survey
