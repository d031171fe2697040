// Ops that join tensors, or pick from them by index.
#include "ops/indexing.hpp"

#include <algorithm>
#include <cstring>
#include <pullback/ops/shapes.hpp>

#include "core/layout.hpp"
#include "kernels/parallel.hpp"
#include "ops/batching.hpp"
#include "ops/placing.hpp"
#include "ops/promotion.hpp"
#include "ops/selected_zeros.hpp"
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

constexpr Op concat_op{
    .name = "concat",
    .kind = Kind::joining,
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
    .kernel =
        [](const Node& result, Inputs inputs) {
          const Strides strides = strides_of(result);
          const std::int64_t width = width_of(result.dtype);
          auto* place = result.elements<std::byte>();
          for (const Node* part : inputs) {
            if (part->size == 0) continue;
            kernels::scatter_all(RowMajor(*part).elements<void>(), width, collapse(part->shape, strides), place);
            place += part->extent(axis_of(result)) * strides[axis_of(result)] * width;
          }
        },
    .derivative =
        [](const RuleInputs& r) {
          const std::size_t axis = axis_of(r.node);
          auto& [passed, begin] = r.progress;
          for (; passed < static_cast<std::int64_t>(r.wanted); ++passed)
            begin += r.shape(static_cast<std::size_t>(passed))[axis];
          return slice(r.g, axis, begin, begin + r.wanted_shape()[axis]);
        },
    .onnx = {.write = [](OnnxWriter& w) { return w.add("Concat", w.inputs(), onnx_axis(w)); }},
};

Tensor batch_take(const BatchedOp& b) {
  const std::size_t axis = axis_of(b.node);
  if (!b.is_batched(1)) return take_unchecked(b.x[0], b.x[1], axis + 1);
  if (!b.is_batched(0)) return moved_axis(take_unchecked(b.x[0], b.x[1], axis), axis, 0);
  if (axis != 0) return batch_one_by_one(b);
  // The samples' tables lie end to end.
  const std::int64_t extent = b.node.inputs()[0]->extent(0);
  Shape column{b.size};
  while (column.size() < node_of(b.x[1]).rank()) column.push_back(1);
  return take_unchecked(b.merged(0), b.x[1] + (reshape(arange(b.size), column) + (b.x[1] < 0)) * extent, 0);
}

constexpr Op take_op{
    .name = "take",
    .kind = Kind::linear,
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
    .kernel =
        [](const Node& result, Inputs inputs) {
          const Lookup lookup(*inputs[0], *inputs[1], axis_of(result));
          const kernels::Source table = source_of(*inputs[0], inputs[0]->shape);
          const std::int64_t run_bytes = lookup.inner * table.width;
          const std::int64_t picks = lookup.outer * lookup.count;
          kernels::parallel_for(
              picks, static_cast<double>(picks * (run_bytes + 64)) / 16, [&](std::int64_t begin, std::int64_t end) {
                for (std::int64_t pick = begin; pick < end; ++pick) {
                  std::byte* place = result.elements<std::byte>() + pick * run_bytes;
                  if (table.layout.is_contiguous()) {
                    // The rows of a large table are each a miss.
                    if (run_bytes >= 64 && pick + 16 < end) {
                      const std::byte* const ahead = table.data + lookup.start_of(pick + 16) * table.width;
                      kernels::prefetch(ahead), kernels::prefetch(ahead + run_bytes - 1);
                    }
                    std::memcpy(place, table.data + lookup.start_of(pick) * table.width,
                                static_cast<std::size_t>(run_bytes));
                  } else {
                    kernels::gather(table, lookup.start_of(pick), lookup.inner, place);
                  }
                }
              });
        },
    .derivative =
        [](const RuleInputs& r) {
          return r.only({r.g, r.x(1), static_cast<std::uint32_t>(axis_of(r.node))});
        },
    .reads = {reads_second},
    .onnx = {.write = [](OnnxWriter& w) { return w.add("Gather", w.inputs(), onnx_axis(w)); }},
};

/// The row-major number in `x` of each position of `indices`, with its own index put in along `axis`.
Tensor flat_places(const Node& x, Index axis, const Tensor& indices, const char* caller) {
  const std::size_t along = checked_axis(x, axis, caller);
  const Node& picks = node_of(indices, caller);
  for (std::size_t i = 0; i < x.rank(); ++i) {
    if (picks.rank() != x.rank() || (i != along && picks.extent(i) > x.extent(i))) {
      fail(caller, "the indices ", picks, " must have the rank of ", x, ", and be no longer on any axis but ", along);
    }
  }
  check_indices(indices, x.extent(along), IndexRole::from_start, caller);
  const Strides strides = row_major_strides(x.shape);
  Tensor places = indices * strides[along];
  Shape column{-1};
  for (std::size_t i = x.rank(); i-- > 0; column.push_back(1)) {
    column.set(0, picks.extent(i));
    // Counted by ops, not by arange, so that an export can follow the batch.
    if (i != along) places += reshape((cumsum(ones({picks.extent(i)}, i64), 0) - 1) * strides[i], column);
    if (i == 0) break;
  }
  return places;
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
            std::fill_n(result.elements<T>(), result.size, T{});
            for (std::int64_t row = 0; row < inputs[0]->size; ++row) {
              result.elements<T>()[row * classes + labels.elements<std::int64_t>()[row]] = T{1};
            }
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
};

struct IndexRange {
  std::int64_t extent;
  IndexRole role;
  const char* caller;
};

void check_range(const Node& node, const Attributes& attributes) {
  const auto [extent, role, caller] = attributes.as<IndexRange>();
  const std::int64_t least = role == IndexRole::from_either_end ? -extent : 0;
  const RowMajor values(node);
  for (std::int64_t i = 0; i < node.size; ++i) {
    const std::int64_t index = values.elements<std::int64_t>()[i];
    if (index < least || index >= extent) {
      fail(caller, role == IndexRole::label ? "label " : "index ", index,
           node.rank() == 1 ? " in row " : " at position ", i, " is outside [", least, ", ", extent, ")");
    }
  }
}

}  // namespace

void detail::check_indices(const Tensor& indices, std::int64_t extent, IndexRole role, const char* caller) {
  Node& node = node_of(indices, caller);
  if (node.dtype != i64)
    fail(caller, "each ", role == IndexRole::label ? "label" : "index", " must be i64, but ", node, " is ", node.dtype,
         ". Use .to(i64)");
  check_elements<check_range>(node, Attributes::of(IndexRange{extent, role, caller}));
}

Tensor detail::take_unchecked(const Tensor& x, const Tensor& indices, std::size_t axis) {
  return apply<take_op>(Attributes::of(axis), x, indices);
}

Tensor detail::one_hot_unchecked(const Tensor& labels, std::int64_t classes, DType dtype) {
  Shape shape = labels.shape();
  shape.push_back(classes);
  return apply_as<one_hot_op>(shape, Attributes::of(dtype), labels);
}

Tensor one_hot(const Tensor& labels, Index classes, DType dtype) {
  check_indices(labels, classes, IndexRole::label, "one_hot");
  return one_hot_unchecked(labels, classes, dtype);
}

Tensor take(const LookupTable& x, const Tensor& indices, Index axis) {
  const Node& table = node_of(x.tensor(), "take");
  const std::size_t position = checked_axis(table, axis, "take");
  check_indices(indices, table.extent(position), IndexRole::from_either_end, "take");
  return take_unchecked(x.tensor(), indices, position);
}

Tensor concat(const std::vector<Tensor>& parts, Index axis) {
  const Promotion dtype = common_dtype(parts, Domain::any, "concat");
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
  const Tensor places = flat_places(node_of(x, "gather"), axis, indices, "gather");
  return take_unchecked(reshape(x, {x.size()}), places, 0);
}

Tensor scatter_add(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values) {
  const Tensor places = flat_places(node_of(x, "scatter_add"), axis, indices, "scatter_add");
  if (node_of(values, "scatter_add").shape != places.shape())
    fail("scatter_add", "shapes differ: values ", node_of(values), " and indices ", node_of(indices));
  return x + reshape(placed(std::array{Piece{promote(values, Domain::numbers, "scatter_add"), places}}, {x.size()},
                            is_selective(values)),
                     x.shape());
}

}  // namespace pullback
