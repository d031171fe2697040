// Ops that join tensors, or pick from them by index.
#include "ops/indexing.hpp"

#include <algorithm>
#include <cstring>
#include <pullback/ops/shapes.hpp>

#include "core/layout.hpp"
#include "kernels/parallel.hpp"
#include "ops/promotion.hpp"
#include "ops/selected_zeros.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

std::size_t axis_of(const Node& node) { return node.attributes.as<std::size_t>(); }

std::string axis_settings(const Node& node) { return sentence("axis ", axis_of(node)); }

OnnxWriter::Settings onnx_axis(const OnnxWriter& w) { return {{"axis", static_cast<std::int64_t>(axis_of(w.node()))}}; }

constexpr Op concat_op{
    .name = "concat",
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
            kernels::scatter_all(Adjacent(*part).elements<void>(), width, collapse(part->shape, strides), place);
            place += part->extent(axis_of(result)) * strides[axis_of(result)] * width;
          }
        },
    .derivative =
        [](const Rule& r) {
          const std::size_t axis = axis_of(r.node);
          auto& [passed, begin] = r.progress;
          for (; passed < static_cast<std::int64_t>(r.wanted); ++passed)
            begin += r.shape(static_cast<std::size_t>(passed))[axis];
          return slice(r.g, axis, begin, begin + r.wanted_shape()[axis]);
        },
    .onnx = {.write = [](OnnxWriter& w) { return w.add("Concat", w.inputs(), onnx_axis(w)); }},
};

/// A table seen as [outer, extent, inner], and the indices that pick along its middle axis.
struct Lookup {
  Lookup(const Node& table, const Node& picks, std::size_t axis)
      : outer(extent_product(table, 0, axis)),
        extent(table.extent(axis)),
        inner(extent_product(table, axis + 1, table.rank())),
        count(picks.size),
        indices(picks) {}

  /// Where in the table the `pick`-th of all outer × count runs starts.
  std::int64_t start_of(std::int64_t pick) const {
    const std::int64_t block = outer == 1 ? 0 : pick / count;
    const std::int64_t index = indices.elements<std::int64_t>()[pick - block * count];
    return (block * extent + (index < 0 ? index + extent : index)) * inner;
  }

  std::int64_t outer, extent, inner, count;
  Adjacent indices;
};

/// The attributes of `untake`. They start with those of `take`.
struct Adding {
  std::size_t axis;
  std::size_t marks;  ///< Whether the places that nothing is added to must be selected zeros.
};

Tensor untake(const Tensor& x, const Tensor& indices, Adding adding, const Shape& shape);

constexpr Op take_op{
    .name = "take",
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
          kernels::parallel_for(picks, static_cast<double>(picks * (run_bytes + 64)) / 16,
                                [&](std::int64_t begin, std::int64_t end) {
                                  for (std::int64_t pick = begin; pick < end; ++pick) {
                                    std::byte* place = result.elements<std::byte>() + pick * run_bytes;
                                    if (table.layout.is_contiguous()) {
                                      std::memcpy(place, table.data + lookup.start_of(pick) * table.width,
                                                  static_cast<std::size_t>(run_bytes));
                                    } else {
                                      kernels::gather(table, lookup.start_of(pick), lookup.inner, place);
                                    }
                                  }
                                });
        },
    .derivative =
        [](const Rule& r) {
          return untake(r.g, r.x(1), {axis_of(r.node), r.wants_selection() ? 1U : 0U}, r.wanted_shape());
        },
    .reads = {reads_second},
    .onnx = {.write = [](OnnxWriter& w) { return w.add("Gather", w.inputs(), onnx_axis(w)); }},
};

template <class Sum, class T>
void add_runs(const Lookup& lookup, const T* runs, Sum* table, bool marks) {
  std::fill_n(table, lookup.outer * lookup.extent * lookup.inner, marks ? -Sum{} : Sum{});
  for (std::int64_t pick = 0; pick < lookup.outer * lookup.count; ++pick) {
    Sum* place = table + lookup.start_of(pick);
    for (std::int64_t i = 0; i < lookup.inner; ++i) place[i] += runs[pick * lookup.inner + i];
  }
}

// Adds what was taken back to where it came from, among zeros.
constexpr Op untake_op{
    .name = "untake",
    .notation = {.form = Form::linear,
                 .text = "add_at(#0, #1, @)",
                 .latex = "\\operatorname{add\\_at}(#0, #1, @)",
                 .settings = [](const Node& node) { return sentence(axis_settings(node), " of ", node.shape); }},
    .kernel =
        [](const Node& result, Inputs inputs) {
          const Lookup lookup(result, *inputs[1], axis_of(result));
          const Adjacent runs(*inputs[0]);
          const bool marks = result.attributes.as<Adding>().marks != 0;
          // One index may repeat without limit, and a long running sum in f32 would stall.
          if (result.dtype == f32 && lookup.count > 4096) {
            const kernels::Scratch<double> sums(result.size);
            add_runs(lookup, runs.elements<float>(), sums.data(), marks);
            std::copy_n(sums.data(), result.size, result.elements<float>());
          } else if (result.dtype == i64) {
            add_runs(lookup, runs.elements<std::uint64_t>(), result.elements<std::uint64_t>(), marks);
          } else {
            with_float_type(result.dtype,
                            [&]<class T>(T) { add_runs(lookup, runs.elements<T>(), result.elements<T>(), marks); });
          }
        },
    .derivative = [](const Rule& r) { return apply<take_op>(Attributes::of(axis_of(r.node)), r.g, r.x(1)); },
    .reads = {reads_second},
};

Tensor untake(const Tensor& x, const Tensor& indices, Adding adding, const Shape& shape) {
  return set_selective(apply_as<untake_op>(shape, Attributes::of(adding), x, indices), adding.marks != 0);
}

/// The row-major number in `x` of each position of `indices`, with its own index put in along `axis`.
Tensor flat_places(const Node& x, Index axis, const Tensor& indices, std::string_view caller) {
  const std::size_t along = checked_axis(x, axis, caller);
  const Node& picks = node_of(indices, caller);
  for (std::size_t i = 0; i < x.rank(); ++i) {
    if (picks.rank() != x.rank() || (i != along && picks.extent(i) > x.extent(i))) {
      fail(caller, "the indices ", picks, " must have the rank of ", x, ", and be no longer on any axis but ", along);
    }
  }
  check_indices(indices, 0, x.extent(along), caller, "index");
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
    .shape = [](Node& result, Inputs) { result.dtype = result.attributes.as<DType>(); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const Adjacent labels(*inputs[0]);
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

}  // namespace

void detail::check_indices(const Tensor& indices, std::int64_t least, std::int64_t extent, std::string_view caller,
                           std::string_view noun) {
  if (is_symbolic(node_of(indices, caller))) return;
  const Node& node = value_of(indices, caller);
  if (node.dtype != i64) fail(caller, "each ", noun, " must be i64, but ", node, " is ", node.dtype, ". Use .to(i64)");
  const Adjacent values(node);
  for (std::int64_t i = 0; i < node.size; ++i) {
    const std::int64_t index = values.elements<std::int64_t>()[i];
    if (index < least || index >= extent) {
      fail(caller, noun, " ", index, node.rank() == 1 ? " in row " : " at position ", i, " is outside [", least, ", ",
           extent, ")");
    }
  }
}

Tensor detail::one_hot_unchecked(const Tensor& labels, std::int64_t classes, DType dtype) {
  Shape shape = labels.shape();
  shape.push_back(classes);
  return apply_as<one_hot_op>(shape, Attributes::of(dtype), labels);
}

Tensor one_hot(const Tensor& labels, Index classes, DType dtype) {
  check_indices(labels, 0, classes, "one_hot", "label");
  return one_hot_unchecked(labels, classes, dtype);
}

Tensor take(const Tensor& x, const Tensor& indices, Index axis) {
  const Node& table = node_of(x, "take");
  const std::size_t position = checked_axis(table, axis, "take");
  check_indices(indices, -table.extent(position), table.extent(position), "take", "index");
  return apply<take_op>(Attributes::of(position), x, indices);
}

Tensor concat(const std::vector<Tensor>& parts, Index axis) {
  const Promotion dtype = common_dtype(parts, Domain::any, "concat");
  return run_converted(use<concat_op>(), parts, dtype, Attributes::of(checked_axis(node_of(parts[0]), axis, "concat")));
}

Tensor embedding(const Tensor& indices, const Tensor& weight) {
  const Node& table = node_of(weight, "embedding");
  if (table.rank() != 2)
    fail("embedding", "takes the indices and then a weight [rows, width], but the weight is ", table);
  check_indices(indices, 0, table.extent(0), "embedding", "index");
  return apply<take_op>(Attributes::of(std::size_t{0}), weight, indices);
}

Tensor gather(const Tensor& x, Index axis, const Tensor& indices) {
  const Tensor places = flat_places(node_of(x, "gather"), axis, indices, "gather");
  return apply<take_op>(Attributes::of(std::size_t{0}), reshape(x, {x.size()}), places);
}

Tensor scatter_add(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values) {
  const Tensor places = flat_places(node_of(x, "scatter_add"), axis, indices, "scatter_add");
  if (node_of(values, "scatter_add").shape != places.shape())
    fail("scatter_add", "shapes differ: values ", node_of(values), " and indices ", node_of(indices));
  return x + reshape(untake(promote(values, Domain::numbers, "scatter_add"), places,
                            {0, is_selective(values) ? 1U : 0U}, {x.size()}),
                     x.shape());
}

}  // namespace pullback
