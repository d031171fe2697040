// Loops, branches and custom rules, beside the plain Python that does the same.
#include "cases.hpp"

namespace survey {

void add_control_cases(Cases& cases) {
  using State = const pb::Tensor&;
  cases.push_back(
      {"control", "scan", [](Draw& d) {
         const std::int64_t rows = d.size(1, 64);
         const std::int64_t width = d.size(8, 256);
         const auto apply = [](X x) {
           const auto step = [&](State h, State row) {
             const pb::Tensor next = pb::tanh(pb::matmul(h, x[2]) + row);
             return std::pair(next, next);
           };
           return pb::scan(step, x[1], x[0]).second;
         };
         return Work{
             {d.normal({d.size(20, 200), rows, width}), d.normal({rows, width}), d.normal({width, width}) / width},
             "torch.stack(list(accumulate(a.unbind(), lambda h, x: torch.tanh(h @ c + x), initial=b))[1:])",
             apply};
       }});
  cases.push_back({"control", "while_loop", [](Draw& d) {
                     const auto apply = [](X x) {
                       const auto is_far = [&](State root) { return pb::max(pb::abs(root * root - x[0])) > 1e-4; };
                       return pb::while_loop(
                           is_far, [&](State root) { return (root + x[0] / root) / 2; }, x[0]);
                     };
                     return Work{{d.positive(d.matrix(1e4))},
                                 "repeated(lambda r: (r * r - a).abs().max() > 1e-4, lambda r: (r + a / r) / 2, a)",
                                 apply};
                   }});
  cases.push_back(
      {"control", "cond", [](Draw& d) {
         const auto apply = [](X x) {
           return pb::cond(
               pb::mean(x[0]) > 0, [&] { return pb::tanh(x[0]) * x[0]; }, [&] { return pb::exp(x[0]); });
         };
         return Work{{d.positive(d.matrix())}, "torch.tanh(a) * a if a.mean() > 0 else torch.exp(a)", apply};
       }});
  cases.push_back({"control", "custom_vjp", [](Draw& d) {
                     const auto straight_through =
                         pb::custom_vjp([](State x) { return pb::round(x); },
                                        [](State g, X /*x*/, State /*y*/) { return Tensors{g}; });
                     return Work{{d.normal(d.matrix())}, "a + (torch.round(a) - a).detach()", [=](X x) {
                                   return straight_through(x[0]);
                                 }};
                   }});
}

}  // namespace survey
