// Ops that join tensors, or pick from them by index.
#include "ops/shapes/indexing.hpp"

#include <algorithm>
#include <cstring>
#include <pullback/ops/shapes.hpp>

#include "base/parallel.hpp"
#include "core/code_writer.hpp"
#include "core/layout.hpp"
#include "kernels/array/scatter.hpp"
#include "ops/shapes/unslice.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/selected_zeros.hpp"
#include "ops/support/unit_axes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

struct Along {
  std::size_t axis;
};

std::size_t axis_of(const Node& node) { return node.attributes.as<Along>().axis; }

std::string axis_settings(const Node& node) { return sentence("axis ", axis_of(node)); }

OnnxWriter::Settings onnx_axis(const OnnxWriter& w) { return {{"axis", static_cast<std::int64_t>(axis_of(w.node()))}}; }

std::int64_t lowered_axis(const LoweredOp& op) { return static_cast<std::int64_t>(axis_of(op.node)); }

hlo::Value lowered_indices(const LoweredOp& op) { return hlo::from_start(op.x[1], op.x[0].extent(lowered_axis(op))); }

void concat_kernel(const Node& result, Inputs inputs) {
  const Strides strides = strides_of(result);
  const std::size_t axis = axis_of(result);
  const std::int64_t width = width_of(result.dtype), extent = result.extent(axis);
  // Threads take whole slices of the first axis. Parts that lie side by side are copied a band of those at a time.
  std::size_t split = 0;
  while (split < axis && result.extent(split) == 1) ++split;
  const std::int64_t band =
      split == axis
          ? extent
          : kernels::divide_up(std::max<std::int64_t>(1 << 15, 2048 * std::ssize(inputs)), strides[split] * width);
  const auto copy_range = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t start = 0; const Node* part : inputs) {
      const std::int64_t origin = split == axis ? start : 0;
      const std::int64_t first = std::max(begin, origin), last = std::min(end, origin + part->extent(split));
      const std::int64_t place = first * strides[split] + (split == axis ? 0 : start * strides[axis]);
      start += part->extent(axis);
      if (first >= last || part->size == 0) continue;
      Strides own;
      copy_strides(own, *part);
      kernels::Box box;
      for (std::size_t i = split; i < result.rank(); ++i)
        box.append({i == split ? last - first : part->extent(i), own[i], strides[i]});
      kernels::copy_box(box, width, part->elements<std::byte>() + (first - origin) * own[split] * width,
                        result.elements<std::byte>() + place * width);
    }
  };
  kernels::parallel_for(result.extent(split), static_cast<double>(result.size * width) / 24,
                        [&](std::int64_t begin, std::int64_t end) {
                          for (; begin < end; begin += band) copy_range(begin, std::min(begin + band, end));
                        });
}

bool concat_code(CodeWriter& w, const Node& result, Inputs inputs) {
  if (!is_coded(result.dtype)) return false;
  const std::int64_t outer = extent_product(result, 0, axis_of(result));
  kernels::Elements joined(static_cast<std::size_t>(result.size));
  for (std::int64_t start = 0, i = 0; const Node* part : inputs) {
    const kernels::Elements own = w.read(static_cast<std::size_t>(i++), part->shape);
    const std::int64_t run = part->size / outer;
    for (std::int64_t row = 0; row < outer; ++row)
      std::copy_n(own.begin() + row * run, run, joined.begin() + row * (result.size / outer) + start);
    start += run;
  }
  w.write(std::move(joined));
  return true;
}

constexpr Op concat_op{
    .name = "concat",
    .kind = OpKind::joining,
    .batch = batch_next_axis<Along>,
    .notation = {.text = "concat(#*, @)", .latex = "\\operatorname{concat}(#*, @)", .settings = axis_settings},
    .shape =
        [](Node& result, Inputs inputs) {
          const std::size_t axis = axis_of(result);
          std::int64_t total = 0;
          for (const Node* part : inputs) {
            if (part->rank() == result.rank()) result.shape.set(axis, part->extent(axis));
            if (part->shape != result.shape)
              fail("concat", "shapes may differ only along axis ", axis, ": ", *inputs[0], " and ", *part);
            if (__builtin_add_overflow(total, part->extent(axis), &total))
              fail("concat", "the number of elements overflows");
          }
          result.shape.set(axis, total);
        },
    .kernel = concat_kernel,
    .derivative =
        [](const RuleInputs& r) {
          const std::size_t axis = axis_of(r.node);
          auto& [passed, begin] = r.progress;
          for (; passed < static_cast<std::int64_t>(r.wanted); ++passed)
            begin += r.shape(static_cast<std::size_t>(passed))[axis];
          return slice(r.g, axis, begin, begin + r.wanted_shape()[axis]);
        },
    .onnx = {.write = [](OnnxWriter& w) { return w.add("Concat", w.inputs(), onnx_axis(w)); }},
    .code = concat_code,
    .stablehlo = {.write = [](const LoweredOp& op) { return hlo::concat(op.x, lowered_axis(op)); }},
};

Tensor batch_take(const BatchedOp& b) {
  const std::size_t axis = axis_of(b.node);
  if (!b.is_batched(1)) return take_unchecked(b.x[0], b.x[1], axis + 1);
  if (!b.is_batched(0)) return moved_axis(take_unchecked(b.x[0], b.x[1], axis), axis, 0);
  if (axis != 0) return batch_one_by_one(b);
  // The samples' tables lie end to end.
  const std::int64_t extent = b.node.inputs()[0]->extent(0);
  const Shape column = column_of(b.size, node_of(b.x[1]).rank());
  return take_unchecked(b.merged(0), b.x[1] + (reshape(arange(b.size), column) + (b.x[1] < 0)) * extent, 0);
}

template <bool each_element>
void pick_kernel(const Node& result, Inputs inputs) {
  const Node& table = *inputs[0];
  const kernels::Folding shape = around(table, axis_of(result));
  const RowMajor indices(*inputs[1]);
  const kernels::Picks picks{indices.elements<std::int64_t>(), result.size / shape.outer / shape.inner, each_element};
  const std::int64_t width = width_of(table.dtype);
  if (table.layout == Layout::contiguous || (8 * result.size >= table.size && (each_element || shape.inner < 256)))

    return kernels::pick(RowMajor(table).elements<void>(), shape, width, picks, result.data);
  // A view is not copied for the sake of a few of its elements, or of long rows.
  const kernels::Source source = source_of(table, table.shape);
  const std::int64_t run = each_element ? 1 : shape.inner, block = picks.count * shape.inner;
  kernels::parallel_for(
      result.size / run, static_cast<double>(result.size) * (0.25 + 30 / static_cast<double>(run)),
      [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t at = begin * run; at < end * run; at += run) {
          const std::int64_t index = picks.indices[each_element ? at : at % block / run];
          const std::int64_t row = at / block * shape.length + (index < 0 ? index + shape.length : index);
          kernels::gather(source, row * shape.inner + at % shape.inner, run, result.elements<std::byte>() + at * width);
        }
      });
}

constexpr Op take_op{
    .name = "take",
    .kind = OpKind::linear,
    .batch = batch_take,
    .notation = {.form = Form::linear,
                 .text = "take(#0, #1, @)",
                 .latex = "\\operatorname{take}(#0, #1, @)",
                 .settings = axis_settings},
    .shape =
        [](Node& result, Inputs inputs) {
          result.shape = {};
          for (std::size_t axis = 0; axis < inputs[0]->rank(); ++axis) {
            if (axis != axis_of(result)) {
              result.shape.push_back(inputs[0]->extent(axis));
            } else {
              for (const std::int64_t extent : inputs[1]->shape) result.shape.push_back(extent);
            }
          }
        },
    .kernel = pick_kernel<false>,
    .derivative =
        [](const RuleInputs& r) {
          return r.only({PieceKind::indices, r.g, r.x(1), static_cast<std::uint32_t>(axis_of(r.node))});
        },
    .reads = {reads_second},
    .onnx = {.write = [](OnnxWriter& w) { return w.add("Gather", w.inputs(), onnx_axis(w)); }},
    .stablehlo = {.write =
                      [](const LoweredOp& op) { return hlo::take(op.x[0], lowered_indices(op), lowered_axis(op)); }},
};

constexpr Op gather_op{
    .name = "gather",
    .kind = OpKind::linear,
    .batch = batch_next_axis<Along>,
    .notation = {.form = Form::linear,
                 .text = "gather(#0, #1, @)",
                 .latex = "\\operatorname{gather}(#0, #1, @)",
                 .settings = axis_settings},
    .shape = [](Node& result, Inputs inputs) { result.shape = inputs[1]->shape; },
    .kernel = pick_kernel<true>,
    .derivative =
        [](const RuleInputs& r) {
          return r.only({PieceKind::elements, r.g, r.x(1), static_cast<std::uint32_t>(axis_of(r.node))});
        },
    .reads = {reads_second},
    .onnx = {.write = [](OnnxWriter& w) { return w.add("GatherElements", w.inputs(), onnx_axis(w)); }},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        return hlo::take_elements(op.x[0], lowered_indices(op), lowered_axis(op));
                      }},
};

/// `x` with one piece added.
Tensor with_added(const Tensor& x, Piece piece, std::string_view caller) {
  const Promotion dtype = common_dtype(std::array{x, piece.values}, Domain::numbers, caller);
  piece.values = convert(piece.values, dtype);
  return placed(std::array{piece}, x.shape(), true, convert(x, dtype));
}

constexpr Op one_hot_op{
    .name = "one_hot",
    .batch = batch_leading_axes,
    .shape = [](Node& result, Inputs) { result.dtype = result.attributes.as<DType>(); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const RowMajor labels(*inputs[0]);
          const std::int64_t classes = result.shape[-1];
          with_type(result.dtype, [&]<class T>(T) {
            kernels::parallel_for(
                inputs[0]->size, 0.1 * static_cast<double>(result.size), [&](std::int64_t begin, std::int64_t end) {
                  std::fill(result.elements<T>() + begin * classes, result.elements<T>() + end * classes, T{});
                  for (std::int64_t row = begin; row < end; ++row)
                    result.elements<T>()[row * classes + labels.elements<std::int64_t>()[row]] = T{1};
                });
          });
        },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto classes =
                       w.add("Range", {w.number(0), w.add("Squeeze", {w.integers([](const Node& node) {
                                                            return OnnxWriter::Integers{node.shape[-1]};
                                                          })}),
                                       w.number(1)});
                   return w.cast(w.add("Equal", {w.add("Unsqueeze", {w.x(), w.integer(-1)}), classes}), w.node().dtype);
                 }},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        return hlo::opaque(hlo::convert(is_at_label(op.x[0], op.dims()), op.scalar()));
                      }},
};

const char* name_of(IndexRole role) {
  if (role == IndexRole::label) return "label";
  return role == IndexRole::length ? "length" : "index";
}

struct IndexRange {
  std::int64_t extent;
  IndexRole role;
  const char* caller;
};

void check_range(const Node& node, const Attributes& attributes) {
  const auto [extent, role, caller] = attributes.as<IndexRange>();
  const std::int64_t least = role == IndexRole::from_either_end ? -extent : 0;
  const RowMajor values(node);
  const std::int64_t i = kernels::first_outside(values.elements<std::int64_t>(), node.size, least, extent);
  if (i == node.size) return;
  fail(caller, name_of(role), " ", values.elements<std::int64_t>()[i], node.rank() == 1 ? " in row " : " at position ",
       i, " is outside [", least, ", ", extent, ")");
}

hlo::Value are_in_range(const LoweredOp& op) {
  const auto range = op.node.attributes.as<IndexRange>();
  const auto extent = static_cast<double>(range.extent);
  return (op.x[0] >= (range.role == IndexRole::from_either_end ? -extent : 0)) & (op.x[0] < extent);
}

}  // namespace

hlo::Value detail::is_at_label(hlo::Value labels, const hlo::Dims& dims) {
  const hlo::Value classes = hlo::iota(*labels.function, {labels.scalar(), dims}, labels.rank());
  return hlo::equal(classes, hlo::spread(labels, dims, hlo::counted(0, labels.rank())));
}

void detail::check_indices(const Tensor& indices, std::int64_t extent, IndexRole role, const char* caller) {
  Node& node = node_of(indices, caller);
  if (node.dtype != i64)
    fail(caller, "each ", name_of(role), " must be i64, but ", node, " is ", node.dtype, ". Use .to(i64)");
  check_elements<check_range, are_in_range>(node, Attributes::of(IndexRange{extent, role, caller}));
}

void detail::check_sequence_lengths(const Tensor& lengths, std::int64_t batch, std::int64_t longest,
                                    const char* caller) {
  const Node& node = node_of(lengths, caller);
  if (node.shape != Shape{batch}) fail(caller, "needs a length for each of ", batch, " sequences, but got ", node);
  check_indices(lengths, longest + 1, IndexRole::length, caller);
}

detail::ElementIndices::ElementIndices(const Node& x, Index given_axis, const Tensor& indices, const char* caller)
    : axis(checked_axis(x, given_axis, caller)), each(indices), reached(x.shape) {
  const Node& picks = node_of(indices, caller);
  bool is_repeated = picks.layout != Layout::contiguous && picks.size > 0;
  for (std::size_t i = 0; i < x.rank(); ++i) {
    if (picks.rank() != x.rank() || (i != axis && picks.extent(i) > x.extent(i)))
      fail(caller, "the indices ", picks, " must have the rank of ", x, ", and be no longer on any axis but ", axis);
    if (i == axis) continue;
    reached.set(i, picks.extent(i));
    is_repeated = is_repeated && (picks.strides[i] == 0 || picks.extent(i) == 1);
  }
  if (is_repeated) {
    for (std::size_t i = 0; i < x.rank(); ++i) each = i == axis ? each : slice(each, i, 0, 1);
    each = reshape(each, {picks.extent(axis)});
    kind = PieceKind::indices;
  }
  check_indices(each, x.extent(axis), IndexRole::from_start, caller);
}

void detail::check_values_for(const Tensor& indices, const Tensor& values, std::string_view caller) {
  if (node_of(values, caller).shape != indices.shape())
    fail(caller, "shapes differ: values ", node_of(values), " and indices ", node_of(indices));
}

Tensor detail::take_unchecked(const Tensor& x, const Tensor& indices, std::size_t axis) {
  return apply<take_op>(Attributes::of(axis), x, indices);
}

Tensor detail::gather_unchecked(const Tensor& x, const Tensor& indices, std::size_t axis) {
  return apply<gather_op>(Attributes::of(axis), x, indices);
}

Tensor detail::one_hot_unchecked(const Tensor& labels, std::int64_t classes, DType dtype) {
  Shape shape = labels.shape();
  shape.push_back(classes);
  return apply_as<one_hot_op>(shape, Attributes::of(dtype), labels);
}

Tensor one_hot(const Tensor& labels, Index classes, DType dtype) {
  check_indices(labels, classes, IndexRole::label, "one_hot");
  return convert(one_hot_unchecked(labels, classes, widened(dtype)), dtype);
}

Tensor take(const LookupTable& x, const Tensor& indices, Index axis) {
  const Node& table = node_of(x.tensor(), "take");
  const std::size_t position = checked_axis(table, axis, "take");
  check_indices(indices, table.extent(position), IndexRole::from_either_end, "take");
  return take_unchecked(x.tensor(), indices, position);
}

Tensor concat(const std::vector<Tensor>& parts, Index axis) {
  Promotion dtype = common_dtype(parts, Domain::any, "concat");
  if (is_half(parts[0].dtype()) && std::ranges::count(parts, parts[0].dtype(), &Tensor::dtype) == std::ssize(parts))
    dtype = parts[0].dtype();
  return run_converted(use<concat_op>(), parts, dtype, Attributes::of(checked_axis(node_of(parts[0]), axis, "concat")));
}

Tensor embedding(const Tensor& indices, const LookupTable& weight) {
  const Node& table = node_of(weight.tensor(), "embedding");
  if (table.rank() != 2)
    fail("embedding", "takes the indices and then a weight [rows, width], but the weight is ", table);
  check_indices(indices, table.extent(0), IndexRole::from_start, "embedding");
  return take_unchecked(weight.tensor(), indices, 0);
}

Tensor gather(const Tensor& x, Index axis, const Tensor& indices) {
  const ElementIndices picks(node_of(x, "gather"), axis, indices, "gather");
  Tensor corner = x;
  for (std::size_t i = 0; i < picks.reached.size(); ++i) {
    if (picks.reached[i] != x.shape()[i]) corner = slice(corner, i, 0, picks.reached[i]);
  }
  return (picks.kind == PieceKind::indices ? take_unchecked : gather_unchecked)(corner, picks.each, picks.axis);
}

Tensor scatter_add(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values) {
  const ElementIndices picks(node_of(x, "scatter_add"), axis, indices, "scatter_add");
  check_values_for(indices, values, "scatter_add");
  const Piece piece{picks.kind, promote(values, Domain::numbers, "scatter_add"), picks.each,
                    static_cast<std::uint32_t>(picks.axis)};
  if (picks.reached == x.shape()) return with_added(x, piece, "scatter_add");
  std::vector<std::pair<Index, Index>> margins;
  for (std::size_t i = 0; i < picks.reached.size(); ++i) margins.emplace_back(0, x.shape()[i] - picks.reached[i]);
  return x + pad(placed(std::array{piece}, picks.reached, is_selective(values)), margins,
                 is_selective(values) ? -0.0 : 0.0);
}

Tensor index_add(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values) {
  const Node& node = node_of(x, "index_add");
  const std::size_t along = checked_axis(node, axis, "index_add");
  Shape wanted = node.shape;
  wanted.set(along, node_of(indices, "index_add").size);
  if (indices.rank() != 1 || node_of(values, "index_add").shape != wanted)
    fail("index_add", "needs a vector of indices and values ", wanted, " for ", node, ", but got ", node_of(indices),
         " and ", node_of(values));
  check_indices(indices, node.extent(along), IndexRole::from_either_end, "index_add");
  return with_added(x, {PieceKind::indices, values, indices, static_cast<std::uint32_t>(along)}, "index_add");
}

}  // namespace pullback
