#include "stablehlo/cudnn_attention.hpp"

#include <nlohmann/json.hpp>

namespace pullback::hlo {
namespace {

/// A product of two arrays [batch, heads, rows, columns] that sums over these axes.
nlohmann::json summing_over(int left, int right) {
  return {{"lhs_contracting_dimensions", {left}},
          {"rhs_contracting_dimensions", {right}},
          {"lhs_batch_dimensions", {0, 1}},
          {"rhs_batch_dimensions", {0, 1}}};
}

/// Heads lie side by side in memory, as they do when they are cut from one projection.
std::string layouts_of(const std::vector<Type>& types) {
  std::string layouts;
  for (const Type& type : types) {
    const std::size_t rank = type.dims.size();
    std::string fastest_first = "0";
    if (rank == 3) fastest_first = "2, 1, 0";
    if (rank == 4) fastest_first = "3, 1, 2, 0";
    if (!layouts.empty()) layouts += ", ";
    layouts += "dense<[" + fastest_first + "]> : tensor<" + std::to_string(rank) + "xindex>";
  }
  return "[" + layouts + "]";
}

/// `settings` has the products of this pass.
Values call_cudnn(const CudnnAttention& attention, const std::string& target, const Values& inputs,
                  std::vector<Type> results, nlohmann::json settings) {
  const Dims scores{attention.q.extent(0), attention.q.extent(1), attention.q.extent(2), attention.k.extent(2)};
  settings["algorithm"] = {{"math_type", "TENSOR_OP_MATH"}};
  settings["fmha_scale"] = attention.scale;
  settings["mask_type"] = attention.is_causal ? "CAUSAL" : "NO_MASK";
  settings["is_flash_attention"] = true;
  settings["max_seg_per_batch"] = 1;
  settings["intermediate_tensor_shape"] = {{"element_type", "BF16"},
                                           {"dimensions", scores},
                                           {"is_dynamic_dimension", std::vector(4, false)},
                                           {"layout", {{"minor_to_major", {3, 2, 1, 0}}}}};
  std::vector<Type> operands;
  for (const Value input : inputs) operands.push_back(input.type());
  results.push_back({Scalar::u8, {0}});  // The workspace, whose size XLA sets.
  const nlohmann::json config{{"cudnn_fmha_backend_config", settings}};
  return inputs[0].function->add("custom_call", inputs, results,
                                 "call_target_name = " + hlo::quoted(target) +
                                     ", api_version = 2 : i32, backend_config = " + hlo::quoted(config.dump()) +
                                     ", operand_layouts = " + layouts_of(operands) +
                                     ", result_layouts = " + layouts_of(results));
}

Values narrow_operands(const CudnnAttention& attention) {
  return {convert(attention.q, Scalar::bf16), convert(attention.k, Scalar::bf16), convert(attention.v, Scalar::bf16)};
}

/// The result, and the logarithm of each row's total. The backward pass asks for this op again, and `Function::add`
/// finds the first.
Values forward_pass(const CudnnAttention& attention) {
  const Dims& dims = attention.q.dims();
  return call_cudnn(
      attention, "__cudnn$fmhaSoftmax", narrow_operands(attention),
      {{Scalar::bf16, dims}, {Scalar::f32, {dims[0], dims[1], dims[2]}}},
      {{"bmm1_dot_dimension_numbers", summing_over(3, 3)}, {"bmm2_dot_dimension_numbers", summing_over(3, 2)}});
}

}  // namespace

bool CudnnAttention::applies() const {
  if (q.scalar() != Scalar::f32 || q.rank() != 4 || size_of(q.dims()) == 0) return false;
  const std::int64_t width = q.extent(3);
  const bool has_lengths = q.extent(2) > 1 && k.extent(2) > 1 && (!is_causal || q.extent(2) == k.extent(2));
  return has_lengths && v.extent(3) == width && width % 8 == 0 && width <= 128;
}

Value CudnnAttention::result() const { return convert(forward_pass(*this)[0], Scalar::f32); }

Values CudnnAttention::gradients(Value g) const {
  const Values forward = forward_pass(*this);
  Values inputs = narrow_operands(*this);
  const std::vector types{inputs[0].type(), inputs[1].type(), inputs[2].type()};
  inputs.insert(inputs.end(), {forward[1], convert(g, Scalar::bf16), forward[0]});
  Values results = call_cudnn(*this, "__cudnn$fmhaSoftmaxBackward", inputs, types,
                              {{"bmm1_grad_gemm1_dot_dimension_numbers", summing_over(2, 2)},
                               {"bmm1_grad_gemm2_dot_dimension_numbers", summing_over(3, 2)},
                               {"bmm2_grad_gemm1_dot_dimension_numbers", summing_over(2, 2)},
                               {"bmm2_grad_gemm2_dot_dimension_numbers", summing_over(3, 3)}});
  results.pop_back();  // The workspace.
  for (Value& gradient : results) gradient = plain_zeros(convert(gradient, Scalar::f32));
  return results;
}

}  // namespace pullback::hlo
