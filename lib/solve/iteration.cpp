#include "solve/iteration.hpp"

#include <limits>
#include <pullback/creation.hpp>
#include <pullback/loops.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>
#include <pullback/ops/shapes.hpp>

namespace pullback::detail {
namespace {

struct Requirement {
  const char* caller;
  Complaint complaint;
};

// The first element is the flag, and the report follows.
void check_requirement(const Node& numbers, const Attributes& attributes) {
  const std::span all(numbers.elements<double>(), static_cast<std::size_t>(numbers.size));
  if (all[0] != 0) return;
  const auto [caller, complaint] = attributes.as<Requirement>();
  fail(caller, complaint(all.subspan(1)));
}

}  // namespace

hlo::Value is_leading_flag_set(const LoweredOp& op) { return hlo::not_equal(hlo::slice(op.x[0], 0, 0, 1), 0); }

Tensors repeat_while(const std::function<Tensor(const Tensors&)>& goes_on,
                     const std::function<Tensors(const Tensors&)>& body, Tensors state) {
  while (true) {
    const Tensor flag = goes_on(state);
    if (is_unknown(node_of(flag))) return while_list(goes_on, body, state, {});
    if (flag.item() == 0) return state;
    state = body(state);
  }
}

Tensor provided_that(const Tensor& holds, const Tensor& result, const char* caller, Complaint complaint,
                     const std::function<Tensors()>& report) {
  const Tensor all_hold = holds.size() == 1 ? holds : all(holds);
  if (!is_unknown(node_of(all_hold)) && all_hold.item() != 0) return result;
  {
    const NoGrad no_grad;
    Tensors numbers{reshape(all_hold, {1}).to(f64)};
    for (const Tensor& number : report ? report() : Tensors{}) numbers.push_back(reshape(number, {1}).to(f64));
    const Tensor joined = concat(numbers, 0) + 0;  // An array of its own, in order.
    check_elements<check_requirement, is_leading_flag_set>(node_of(joined),
                                                           Attributes::of(Requirement{caller, complaint}));
  }
  if (!is_for_export()) return result;
  // A product, so that the derivatives are NaN too.
  return result * where(holds, ones({}, result.dtype()), std::numeric_limits<double>::quiet_NaN());
}

}  // namespace pullback::detail
