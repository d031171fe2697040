#include "ops/placing.hpp"

#include <pullback/ops/pointwise.hpp>

#include "ops/batching.hpp"
#include "ops/indexing.hpp"
#include "ops/selected_zeros.hpp"
#include "ops/views.hpp"

namespace pullback::detail {

namespace {

/// The attributes. The inputs are each piece's values and then its place.
struct Placing {
  std::uint32_t axis;
  std::uint32_t marks;
  std::int64_t step;
};

std::int64_t start_of(const Node& place) { return *place.elements<std::int64_t>(); }

template <class Sum, class T>
void add_run(const T* values, std::int64_t count, Sum* sums) {
  for (std::int64_t i = 0; i < count; ++i) sums[i] += values[i];
}

template <class T, class Sum>
void add_pieces(const Node& result, Inputs inputs, Sum* sums) {
  const auto [axis, marks, step] = result.attributes.as<Placing>();
  std::fill_n(sums, result.size, marks != 0 ? -Sum{} : Sum{});
  for (std::size_t i = 0; i < inputs.size(); i += 2) {
    if (inputs[i]->size == 0) continue;
    const RowMajor piece(*inputs[i]);
    const T* values = piece.elements<T>();
    const Lookup lookup(result, *inputs[i + 1], axis);
    if (step == Piece::by_indices) {
      for (std::int64_t pick = 0; pick < lookup.outer * lookup.count; ++pick)
        add_run(values + pick * lookup.inner, lookup.inner, sums + lookup.start_of(pick));
      continue;
    }
    const std::int64_t count = inputs[i]->extent(axis), at_once = step == 1 ? count : 1;
    for (std::int64_t block = 0; block < lookup.outer; ++block) {
      for (std::int64_t k = 0; k < count; k += at_once, values += at_once * lookup.inner)
        add_run(values, at_once * lookup.inner,
                sums + (block * lookup.extent + start_of(*inputs[i + 1]) + k * step) * lookup.inner);
    }
  }
}

void placing_kernel(const Node& result, Inputs inputs) {
  std::int64_t picks = 0;
  for (std::size_t i = 1; i < inputs.size(); i += 2) picks += inputs[i]->size;
  // One index may repeat without limit, and a long running sum in f32 would stall.
  if (result.dtype == f32 && picks > 4096) {
    const kernels::Scratch<double> sums(result.size);
    add_pieces<float>(result, inputs, sums.data());
    std::copy_n(sums.data(), result.size, result.elements<float>());
  } else if (result.dtype == i64) {
    add_pieces<std::uint64_t>(result, inputs, result.elements<std::uint64_t>());
  } else {
    with_float_type(result.dtype, [&]<class T>(T) { add_pieces<T>(result, inputs, result.elements<T>()); });
  }
}

Tensor placing_rule(const RuleInputs& r) {
  const auto [axis, marks, step] = r.node.attributes.as<Placing>();
  if (step == Piece::by_indices) return take_unchecked(r.g, r.any_input(r.wanted + 1), axis);
  const std::int64_t begin = start_of(*r.node.inputs()[r.wanted + 1]), count = r.wanted_shape()[axis];
  return slice(r.g, axis, begin, count == 0 ? begin : begin + (count - 1) * step + 1, step);
}

Tensor batch_placing(const BatchedOp& b) {
  PoolVector<Tensor> inputs;
  for (std::size_t i = 0; i < b.x.size(); i += 2) {
    if (b.is_batched(i + 1)) return batch_one_by_one(b);
    inputs.insert(inputs.end(), {b.full(i), b.x[i + 1]});
  }
  auto placing = b.node.attributes.as<Placing>();
  ++placing.axis;
  return b.apply(inputs, Attributes::of(placing), b.shape());
}

Tensor placed_one_by_one(const Node& node, std::span<const Tensor> x) {
  const auto [axis, marks, step] = node.attributes.as<Placing>();
  Tensor total;
  for (std::size_t i = 0; i < x.size(); i += 2) {
    const Tensor one = placed(std::array{Piece{x[i], x[i + 1], axis, step}}, node.shape, marks != 0);
    total = total.defined() ? total + one : one;
  }
  return total;
}

constexpr Op placing_op(std::string_view name, const Notation& notation, Reads reads, bool is_for_many = false) {
  return {.name = name,
          .kind = Kind::joining,
          .batch = batch_placing,
          .notation = notation,
          .expansion = is_for_many ? placed_one_by_one : nullptr,
          .kernel = placing_kernel,
          .derivative = placing_rule,
          .reads = {reads, reads, reads},
          .needs_no_trap_guard = true};
}

std::string place_settings(const Node& node) {
  const auto [axis, marks, step] = node.attributes.as<Placing>();
  const std::string range = slice_text(axis, start_of(*node.inputs()[1]), node.inputs()[0]->extent(axis), step);
  return sentence("[", range, "] of ", node.shape);
}

std::string add_at_settings(const Node& node) {
  return sentence("axis ", node.attributes.as<Placing>().axis, " of ", node.shape);
}

constexpr Op place_op = placing_op(
    "place",
    {.form = Form::linear, .text = "place(#0, @)", .latex = "\\operatorname{place}(#0, @)", .settings = place_settings},
    0);
constexpr Op add_at_op = placing_op("add_at",
                                    {.form = Form::linear,
                                     .text = "add_at(#0, #1, @)",
                                     .latex = "\\operatorname{add\\_at}(#0, #1, @)",
                                     .settings = add_at_settings},
                                    reads_second);
constexpr Op place_all_op = placing_op("place_all", {}, 0, true);
constexpr Op add_all_at_op = placing_op("add_all_at", {}, reads_second | reads_later, true);

}  // namespace

Tensor placed(std::span<const Piece> pieces, const Shape& shape, bool marks) {
  PoolVector<Node*> inputs;
  inputs.reserve(2 * pieces.size());
  for (const Piece& piece : pieces) inputs.insert(inputs.end(), {&node_of(piece.values), &node_of(piece.place)});
  const bool is_one = pieces.size() == 1;
  const Op& op = pieces[0].step == Piece::by_indices ? (is_one ? use<add_at_op>() : use<add_all_at_op>())
                                                     : (is_one ? use<place_op>() : use<place_all_op>());
  return set_selective(
      run(op, inputs, Attributes::of(Placing{pieces[0].axis, marks ? 1U : 0U, pieces[0].step}), &shape), marks);
}

}  // namespace pullback::detail
