// Brings the operands of an op to one dtype.
#pragma once

#include <initializer_list>
#include <pullback/operand.hpp>

#include "core/leaf.hpp"
#include "core/op.hpp"

namespace pullback::detail {

/// The dtypes that an op computes in. Other operands are raised to the nearest of them.
enum class Domain { floats, numbers, any };

constexpr bool is_in(Domain domain, DType dtype) {
  return dtype == f32 || dtype == f64 || (domain != Domain::floats && dtype == i64) ||
         (domain == Domain::any && dtype == boolean);
}

/// The dtype that operands are brought to.
struct Promotion {
  Promotion(DType to, bool weak = false) : dtype(to), is_weak(weak) {}
  explicit Promotion(const Node& like) : dtype(like.dtype), is_weak(like.has(trait::weak)) {}
  operator DType() const { return dtype; }

  DType dtype;
  bool is_weak;
};

Promotion common_dtype(std::span<const Operand* const> operands, Domain domain, std::string_view caller);

/// For a list of any length. Throws if it is empty.
Promotion common_dtype(std::span<const Tensor> tensors, Domain domain, std::string_view caller);

/// Applies `op` to a list of tensors, each converted to `dtype`.
Tensor run_converted(const Op& op, std::span<const Tensor> tensors, Promotion dtype, const Attributes& attributes,
                     const Shape* shape = nullptr);

/// A tensor that has the dtype already is returned as it is.
Tensor convert(const Operand& operand, Promotion dtype);

/// One number, broadcast to `shape`, with the dtype of `like`. It is weak if `like` is, which `full` never is.
Tensor constant_like(const Tensor& like, const Shape& shape, double value);

inline Tensor promote(const Tensor& x, Domain domain, std::string_view caller) {
  const Operand operand = x;
  return convert(x, common_dtype(std::array{&operand}, domain, caller));
}

/// Applies `op` to operands that are first brought to their common dtype.
Tensor run_promoted(const Op& op, Domain domain, std::span<const Operand* const> operands,
                    const Attributes& attributes);

template <const Op& op, Domain domain = Domain::floats, class... Operands>
Tensor apply_promoted(const Attributes& attributes, const Operands&... operands) {
  return [&](const std::same_as<Operand> auto&... each) {
    const std::array<Node*, sizeof...(each)> nodes{
        (each.tensor() == nullptr ? nullptr : Access::node(*each.tensor()))...};
    bool ready = true;
    for (const Node* node : nodes) ready = ready && node != nullptr && node->dtype == nodes[0]->dtype;
    if (ready && is_in(domain, nodes[0]->dtype)) return run(use<op>(), nodes, attributes);
    return run_promoted(op, domain, std::array{&each...}, attributes);
  }(static_cast<const Operand&>(operands)...);
}

}  // namespace pullback::detail
