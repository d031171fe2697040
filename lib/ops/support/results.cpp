#include "ops/support/results.hpp"

#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"

namespace pullback::detail {
namespace {

struct ResultPlace {
  std::size_t number;
  std::int64_t begin;
};

/// Forward mode applies this op to a tangent, which is a plain vector.
Tensor result_rule(const RuleInputs& r) {
  const auto [number, begin] = r.node.attributes.as<ResultPlace>();
  if (result_number(r.node, r.node.inputs()))
    return r.only({Piece::Kind::result, r.g, {}, static_cast<std::uint32_t>(number)});
  return r.only({Piece::Kind::slice, reshaped(r.g, {r.node.size}), literal(begin, i64)});
}

constexpr Op result_op{
    .name = "result",
    .kind = Kind::linear,
    .batch =
        [](const BatchedOp& b) {
          return reshape(narrow(b.x[0], 1, b.node.attributes.as<ResultPlace>().begin, b.node.size), b.shape());
        },
    .expansion =
        [](const Node& node, std::span<const Tensor> x) {
          return reshape(narrow(x[0], 0, node.attributes.as<ResultPlace>().begin, node.size), node.shape);
        },
    .view = [](Node& result, const Node& input) -> std::int64_t {
      if (input.layout == Layout::uniform) return result.strides.fill(0), 0;
      set_row_major(result.strides, result.shape);
      return result.attributes.as<ResultPlace>().begin;
    },
    .derivative = result_rule,
};

}  // namespace

void joined_shape(Node& result, Inputs inputs) {
  std::int64_t size = 0;
  for (const Shape& shape : result.op->several->shapes(result.attributes, inputs))
    size += checked_size(shape, result.op->name);
  result.shape = {size};
}

PoolVector<Tensor> run_several(const Op& op, Inputs inputs, const Attributes& attributes, bool selects) {
  const Tensor joined = run(op, inputs, attributes);
  if (selects) node_of(joined).add(trait::selective);
  const PoolVector<Shape> shapes = op.several->shapes(attributes, inputs);
  PoolVector<Tensor> results;
  results.reserve(shapes.size());
  for (std::int64_t begin = 0; const Shape& shape : shapes) {
    results.push_back(apply_as<result_op>(shape, Attributes::of(ResultPlace{results.size(), begin}), joined));
    begin += node_of(results.back()).size;
  }
  return results;
}

std::optional<std::size_t> result_number(const Node& node, Inputs inputs) {
  if (node.op != &result_op || inputs[0]->op == nullptr || inputs[0]->op->several == nullptr) return std::nullopt;
  return node.attributes.as<ResultPlace>().number;
}

PoolVector<Tensor> cut_into_results(const Tensor& joined, const Node& node) {
  PoolVector<Tensor> results;
  for (std::int64_t begin = 0; const Shape& shape : node.op->several->shapes(node.attributes, node.inputs())) {
    results.push_back(reshaped(narrow(joined, 0, begin, checked_size(shape, node.op->name)), shape));
    begin += node_of(results.back()).size;
  }
  return results;
}

Tensor end_to_end(std::span<const Tensor> parts, std::optional<std::int64_t> batch) {
  std::vector<Tensor> flat;
  for (const Tensor& part : parts)
    flat.push_back(reshaped(part, batch ? Shape{*batch, part.size() / *batch} : Shape{part.size()}));
  return flat.size() == 1 ? flat[0] : concat(flat, -1);
}

}  // namespace pullback::detail
