#include "ops/support/results.hpp"

#include "core/layout.hpp"

namespace pullback::detail {
namespace {

struct ResultPlace {
  std::size_t number;
  std::int64_t offset;  ///< In bytes.
  std::uint64_t dtype;
};

/// A tuple is an array of these, so that it is tracked whenever an input is.
constexpr DType tuple_dtype = f64;

/// Calls `visit(type, offset)` for each result, and returns the bytes that they take.
template <class Visit>
std::int64_t lay_out_results(const Node& tuple, Inputs inputs, Visit visit) {
  constexpr auto line = static_cast<std::int64_t>(kernels::block_alignment);
  std::int64_t end = 0;
  for (const TensorType& type : result_types(tuple, inputs)) {
    const std::int64_t bytes = checked_size(type.shape, tuple.op->name) * width_of(type.dtype);
    const std::int64_t alignment = bytes >= line ? line : width_of(tuple_dtype);
    const std::int64_t offset = kernels::divide_up(end, alignment) * alignment;
    visit(type, offset);
    if (__builtin_add_overflow(offset, bytes, &end)) fail(tuple.op->name, "its results are too large");
  }
  return end;
}

constexpr Op result_op{
    .name = "result",
    .shape = [](Node& result, Inputs) { result.dtype = static_cast<DType>(result.attributes.as<ResultPlace>().dtype); },
    .view =
        [](Node& result, const Node& /*tuple*/) {
          set_row_major(result.strides, result.shape);
          return result.attributes.as<ResultPlace>().offset / width_of(result.dtype);
        },
    .derivative = [](const RuleInputs& r) { return r.only(Piece::of_result(r.g, *result_number(r.node))); },
};

}  // namespace

// It is never empty, since its kernel may have to run for the sake of a check.
void tuple_shape(Node& tuple, Inputs inputs) {
  const std::int64_t bytes = lay_out_results(tuple, inputs, [](const TensorType&, std::int64_t) {});
  tuple.dtype = tuple_dtype;
  tuple.shape = {std::max<std::int64_t>(kernels::divide_up(bytes, width_of(tuple_dtype)), 1)};
}

PoolVector<std::byte*> result_arrays(const Node& tuple, Inputs inputs) {
  PoolVector<std::byte*> arrays;
  arrays.reserve(4);
  lay_out_results(tuple, inputs, [&](const TensorType&, std::int64_t offset) {
    arrays.push_back(tuple.elements<std::byte>() + offset);
  });
  return arrays;
}

PoolVector<Tensor> results_of(const Tensor& tuple, Inputs inputs) {
  PoolVector<Tensor> results;
  results.reserve(4);
  lay_out_results(node_of(tuple), inputs, [&](const TensorType& type, std::int64_t offset) {
    const ResultPlace place{results.size(), offset, static_cast<std::uint64_t>(type.dtype)};
    results.push_back(apply_as<result_op>(type.shape, Attributes::of(place), tuple));
  });
  return results;
}

PoolVector<Tensor> run_several(const Op& op, Inputs inputs, const Attributes& attributes, bool selects) {
  const Tensor tuple = run(op, inputs, attributes);
  if (selects) node_of(tuple).add(trait::selective);
  return results_of(tuple, inputs);
}

std::optional<std::size_t> result_number(const Node& node) {
  if (node.op != &result_op) return std::nullopt;
  return node.attributes.as<ResultPlace>().number;
}

PoolVector<Node*> nodes_of(std::span<const Tensor> tensors) {
  PoolVector<Node*> nodes;
  nodes.reserve(tensors.size());
  for (const Tensor& tensor : tensors) nodes.push_back(&node_of(tensor));
  return nodes;
}

}  // namespace pullback::detail
