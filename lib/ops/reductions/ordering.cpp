// Sorting, and searching what is sorted.
#include <algorithm>
#include <cfloat>
#include <pullback/ops/reductions.hpp>

#include "kernels/array/sort.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/promotion.hpp"
#include "stablehlo/sorting.hpp"

namespace pullback {

using namespace detail;

namespace {

/// Keeps the best so far and as many again, so that most elements meet only the worst of the best.
template <bool largest, class T>
void find_top(const T* row, std::int64_t length, std::int64_t count, std::int64_t* positions) {
  struct Candidate {
    T value;
    std::int64_t position;
  };
  const auto is_better = [](T a, T b) { return largest ? !(a <= b) && b == b : !(a >= b) && a == a; };
  const auto comes_first = [&](const Candidate& a, const Candidate& b) {
    return is_better(a.value, b.value) || (!is_better(b.value, a.value) && a.position < b.position);
  };
  if (kernels::suits_sort_by_keys(length, count)) return kernels::sort_by_keys(row, length, largest, count, positions);
  if (constexpr std::int64_t few = 16; count <= few) {  // They are kept in order.
    std::array<T, few> values{};
    for (std::int64_t next = 0; next < length; ++next) {
      if (next >= count && !is_better(row[next], values.data()[count - 1])) continue;
      std::int64_t at = std::min(next, count - 1);
      for (; at > 0 && is_better(row[next], values.data()[at - 1]); --at) {
        values.data()[at] = values.data()[at - 1];
        positions[at] = positions[at - 1];
      }
      values.data()[at] = row[next];
      positions[at] = next;
    }
    return;
  }
  const std::int64_t capacity = std::min(length, 2 * count + 8);
  const kernels::Scratch<Candidate> kept(capacity);
  std::int64_t next = 0;
  for (; next < capacity; ++next) kept[next] = {row[next], next};
  for (std::int64_t held = capacity;;) {
    if (count == length) break;
    std::nth_element(kept.data(), kept.data() + count - 1, kept.data() + held, comes_first);
    if (next == length) break;
    const T worst = kept[count - 1].value;
    for (held = count; next < length && held < capacity; ++next) {
      if (is_better(row[next], worst)) kept[held++] = {row[next], next};
    }
  }
  std::sort(kept.data(), kept.data() + count, comes_first);
  for (std::int64_t i = 0; i < count; ++i) positions[i] = kept[i].position;
}

/// ONNX gives a NaN no place in the order. It becomes +∞, and +∞ the largest finite number.
OnnxWriter::Name exported_keys(OnnxWriter& w) {
  const DType dtype = w.node().inputs()[0]->dtype;
  if (dtype != f32 && dtype != f64) return w.x();
  const auto finite = w.add("Min", {w.x(), w.number(dtype == f32 ? FLT_MAX : DBL_MAX)});
  return w.add("Where", {w.add("IsNaN", {w.x()}), w.number(HUGE_VAL), finite});
}

// Along the last axis. The attribute says whether the largest are wanted.
constexpr Op top_positions_op{
    .name = "top_positions",
    .batch = batch_leading_axes,
    .notation = {.settings =
                     [](const Node& node) {
                       return sentence(node.shape[-1], node.attributes.as<bool>() ? " largest" : " smallest");
                     }},
    .shape = [](Node& result, Inputs) { result.dtype = i64; },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const RowMajor rows(*inputs[0]);
          const std::int64_t length = inputs[0]->shape[-1], count = result.shape[-1];
          with_type(inputs[0]->dtype, [&]<class T>(T) {
            const auto find = result.attributes.as<bool>() ? find_top<true, T> : find_top<false, T>;
            kernels::parallel_for(result.size / count, static_cast<double>(inputs[0]->size + 50 * result.size),
                                  [&](std::int64_t begin, std::int64_t end) {
                                    for (std::int64_t row = begin; row < end; ++row)
                                      find(rows.elements<T>() + row * length, length, count,
                                           result.elements<std::int64_t>() + row * count);
                                  });
          });
        },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto count = w.integers([](const Node& node) { return OnnxWriter::Integers{node.shape[-1]}; });
                   return w.add("TopK", {exported_keys(w), count},
                                {{"largest", std::int64_t{w.node().attributes.as<bool>()}}});
                 },
             .needs_numbers = true},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const hlo::Value order = hlo::sorting_order(op.x[0], op.node.attributes.as<bool>());
                        return hlo::slice(order, order.rank() - 1, 0, op.node.shape[-1]);
                      }},
};

Tensor top_positions(const Tensor& x, std::optional<std::int64_t> count, Index axis, bool largest, const char* caller) {
  const Node& node = node_of(x, caller);
  const std::size_t along = checked_axis(node, axis, caller), last = node.rank() - 1;
  if (count && (*count < 0 || *count > node.extent(along)))
    fail(caller, "cannot pick ", *count, " along axis ", along, " of ", node);
  const Tensor rows = moved_axis(promote(x.detach(), Domain::any, caller), along, last);
  Shape shape = rows.shape();
  shape.set(-1, count.value_or(node.extent(along)));
  return moved_axis(apply_as<top_positions_op>(shape, Attributes::of(largest), rows), last, along);
}

/// How many of `sorted` come before. It halves without a branch.
template <class T, class IsBefore>
std::int64_t count_before(const T* sorted, std::int64_t length, IsBefore is_before) {
  std::int64_t first = 0;
  for (; length > 1; length -= length / 2) first += is_before(sorted[first + length / 2 - 1]) ? length / 2 : 0;
  return first + (length == 1 && is_before(sorted[first]) ? 1 : 0);
}

// The inputs are the values, and a sorted row for each equal run of them.
constexpr Op search_op{
    .name = "searchsorted",
    .batch = batch_leading_axes,
    .notation = {.text = "searchsorted(#1, #0, @)",
                 .latex = "\\operatorname{searchsorted}(#1, #0, @)",
                 .settings = [](const Node& node) { return sentence(node.attributes.as<bool>() ? "right" : "left"); }},
    .shape = [](Node& result, Inputs) { result.dtype = i64; },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const RowMajor values(*inputs[0]), rows(*inputs[1]);
          const std::int64_t length = inputs[1]->shape[-1];
          const std::int64_t run = result.size / extent_product(*inputs[1], 0, inputs[1]->rank() - 1);
          const bool passes_equals = result.attributes.as<bool>();
          with_type(inputs[0]->dtype, [&]<class T>(T) {
            kernels::parallel_for(
                result.size, 20 * static_cast<double>(result.size), [&](std::int64_t i, std::int64_t end) {
                  for (; i < end; ++i) {
                    const T value = values.elements<T>()[i], *const row = rows.elements<T>() + i / run * length;
                    std::int64_t& place = result.elements<std::int64_t>()[i];
                    if (value != value) {
                      place = count_before(row, length, [&](T other) { return passes_equals || other == other; });
                    } else if (passes_equals) {
                      place = count_before(row, length, [&](T other) { return other <= value; });
                    } else {
                      place = count_before(row, length, [&](T other) { return other < value; });
                    }
                  }
                });
          });
        },
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        return hlo::search_sorted(op.x[1], op.x[0], op.node.attributes.as<bool>());
                      }},
};

}  // namespace

TopK topk(const Tensor& x, Index count, Index axis, Flag largest) {
  const Tensor indices = top_positions(x, count, axis, largest, "topk");
  return {gather_unchecked(x, indices, checked_axis(node_of(x), axis, "topk")), indices};
}

Tensor argsort(const Tensor& x, Index axis, Flag descending) {
  return top_positions(x, {}, axis, descending, "argsort");
}

Tensor sort(const Tensor& x, Index axis, Flag descending) {
  const Tensor indices = top_positions(x, {}, axis, descending, "sort");
  return gather_unchecked(x, indices, checked_axis(node_of(x), axis, "sort"));
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, Side side) {
  const Node &rows = node_of(sorted, "searchsorted"), &wanted = node_of(values, "searchsorted");
  if (rows.rank() == 0 ||
      (rows.rank() > 1 &&
       (rows.rank() != wanted.rank() || !std::equal(rows.shape.begin(), rows.shape.end() - 1, wanted.shape.begin()))))
    fail("searchsorted", "the sorted ", rows, " must be a vector, or differ only in its last axis from ", wanted);
  return apply_promoted<search_op, Domain::numbers>(Attributes::of(side == Side::right), values.detach(),
                                                    sorted.detach());
}

}  // namespace pullback
