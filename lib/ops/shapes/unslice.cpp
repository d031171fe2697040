// One kernel, one rule and one export serve the five ops here, which differ in their notation and in what the rule
// reads. There is an op for a single piece of each kind, which equations and exports can write. The two ops for many
// pieces fill the array once for all of them, and expand to a sum of the single ones.
#include "ops/shapes/unslice.hpp"

#include <pullback/ops/pointwise.hpp>

#include <map>
#include <optional>
#include "core/code_writer.hpp"
#include "kernels/array/scatter.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/selected_zeros.hpp"

namespace pullback::detail {

namespace {

/// The attributes. The inputs are each piece's values and then its place, and at the end any base.
struct UnsliceSettings {
  std::uint32_t axis;
  std::uint16_t marks;
  PieceKind kind;
  bool has_base;
  std::int64_t step;
};

std::int64_t start_of(const Node& place) { return *place.elements<std::int64_t>(); }

/// Fills the indices from `low` to `high` of some blocks of the result. A band at a time stays in cache.
template <class T>
void add_slices(const Node& result, Inputs inputs, std::span<const T* const> arrays, T start,
                std::pair<std::int64_t, std::int64_t> blocks, std::int64_t low, std::int64_t high) {
  const auto settings = result.attributes.as<UnsliceSettings>();
  const auto [outer, length, inner] = around(result, settings.axis);
  const std::int64_t from = (blocks.first * length + low) * inner, to = ((blocks.second - 1) * length + high) * inner;
  T* const sums = result.elements<T>();
  if (settings.has_base) {
    std::copy(arrays.back() + from, arrays.back() + to, sums + from);
  } else {
    std::fill(sums + from, sums + to, start);
  }
  for (std::size_t i = 0; i + 1 < inputs.size(); i += 2) {
    const std::int64_t count = inputs[i]->extent(settings.axis), origin = start_of(*inputs[i + 1]),
                       step = settings.step;
    const auto first_from = [&](std::int64_t index) {
      return std::clamp<std::int64_t>(step == 1 ? index - origin : kernels::divide_up(index - origin, step), 0, count);
    };
    const std::int64_t first = first_from(low);
    const std::int64_t last = first_from(high);
    const std::int64_t run = step == 1 ? (last - first) * inner : inner;
    for (std::int64_t block = blocks.first; first < last && block < blocks.second; ++block) {
      const T* values = arrays[i / 2] + (block * count + first) * inner;
      T* own = sums + (block * length + origin + first * step) * inner;
      for (std::int64_t k = 0; run == 1 && k < last - first; ++k) own[k * step] += values[k];
      for (std::int64_t left = (last - first) * inner; run > 1 && left > 0;
           left -= run, values += run, own += step * inner) {
        for (std::int64_t k = 0; k < run; ++k) own[k] += values[k];
      }
    }
  }
}

template <class T>
void place_slices(const Node& result, Inputs inputs, std::span<const T* const> arrays, T start) {
  const auto [outer, length, inner] = around(result, result.attributes.as<UnsliceSettings>().axis);
  // Each band looks at every piece.
  const std::int64_t band = kernels::divide_up(std::max<std::int64_t>(4096, 256 * std::ssize(inputs)), inner);
  if (outer * length <= band) return add_slices(result, inputs, arrays, start, {0, outer}, 0, length);
  kernels::parallel_for(
      outer * length, 0.25 * static_cast<double>(result.size), [&](std::int64_t begin, std::int64_t end) {
        while (begin < end) {
          const std::int64_t count = std::min(band, end - begin), block = begin / length, low = begin % length;
          const std::int64_t blocks = low == 0 ? count / length : 0, high = std::min(length, low + count);
          add_slices(result, inputs, arrays, start, {block, block + std::max<std::int64_t>(blocks, 1)}, low, high);
          begin += blocks > 0 ? blocks * length : high - low;
        }
      });
}

template <class T>
void place_pieces(const Node& result, Inputs inputs) {
  const auto settings = result.attributes.as<UnsliceSettings>();
  PoolVector<std::optional<RowMajor>> copies(static_cast<std::size_t>(
      std::ranges::count_if(inputs, [](const Node* input) { return input->layout != Layout::contiguous; })));
  auto next = copies.begin();
  const auto in_order = [&](const Node& node) {
    return node.layout == Layout::contiguous ? node.data : (next++)->emplace(node).template elements<void>();
  };
  PoolVector<const T*> arrays;
  arrays.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); i += 2) arrays.push_back(static_cast<const T*>(in_order(*inputs[i])));
  const T start = settings.marks != 0 ? -T{} : T{};
  if (settings.kind == PieceKind::slice) return place_slices<T>(result, inputs, arrays, start);

  const kernels::Folding shape = around(result, settings.axis);
  PoolVector<kernels::Addends<T>> addends;
  for (std::size_t i = 0; i + 1 < inputs.size(); i += 2) {
    addends.push_back({arrays[i / 2],
                       {static_cast<const std::int64_t*>(in_order(*inputs[i + 1])),
                        inputs[i]->size / shape.outer / shape.inner, settings.kind == PieceKind::elements}});
  }
  kernels::scatter<T>(settings.has_base ? arrays.back() : nullptr, start, shape, addends, result.elements<T>());
}

void unslice_kernel(const Node& result, Inputs inputs) {
  if (result.dtype == i64) return place_pieces<std::uint64_t>(result, inputs);
  with_float_type(result.dtype, [&]<class T>(T) { place_pieces<T>(result, inputs); });
}

bool unslice_code(CodeWriter& w, const Node& result, Inputs inputs) {
  const auto settings = result.attributes.as<UnsliceSettings>();
  if (!is_coded(result.dtype) || settings.kind != PieceKind::slice) return false;
  const bool is_double = result.dtype == f64;
  const auto [outer, length, inner] = around(result, settings.axis);
  const double start = settings.marks != 0 ? -0.0 : 0.0;
  kernels::Elements sums = settings.has_base ? w.read(inputs.size() - 1, result.shape)
                                             : kernels::Elements(static_cast<std::size_t>(result.size),
                                                                 kernels::number_element(start, is_double));
  for (std::size_t i = 0; i + 1 < inputs.size(); i += 2) {
    if (!w.is_constant(i + 1)) return false;
    const std::int64_t count = inputs[i]->extent(settings.axis), origin = start_of(*inputs[i + 1]);
    const auto place_of = [&](std::int64_t k) -> kernels::Element& {
      return sums.data()[(k / inner / count * length + origin + k / inner % count * settings.step) * inner + k % inner];
    };
    std::array<kernels::Elements, 2> terms{w.read(i, inputs[i]->shape)};
    for (std::int64_t k = 0; k < inputs[i]->size; ++k) terms[1].push_back(place_of(k));
    const kernels::Elements added = kernels::mapped(w.code, is_double, terms, [](std::span<kernels::Bundle> x) {
      return kernels::write(kernels::Operation::add, x[1], x[0]);
    });
    for (std::int64_t k = 0; k < inputs[i]->size; ++k) place_of(k) = added.data()[k];
  }
  w.write(std::move(sums));
  return true;
}

Tensor unslice_rule(const RuleInputs& r) {
  const auto [axis, marks, kind, has_base, step] = r.node.attributes.as<UnsliceSettings>();
  if (r.wanted + 1 == r.node.input_count) return r.g;
  if (kind != PieceKind::slice)
    return (kind == PieceKind::indices ? take_unchecked : gather_unchecked)(r.g, r.any_input(r.wanted + 1), axis);
  const std::int64_t begin = start_of(*r.node.inputs()[r.wanted + 1]), count = r.wanted_shape()[axis];
  return slice(r.g, axis, begin, count == 0 ? begin : begin + (count - 1) * step + 1, step);
}

Tensor batch_unslice(const BatchedOp& b) {
  auto settings = b.node.attributes.as<UnsliceSettings>();
  PoolVector<Tensor> inputs;
  for (std::size_t i = 0; i < b.x.size(); ++i) {
    const bool is_shared = i % 2 == 1 && settings.kind != PieceKind::elements;
    if (is_shared && b.is_batched(i)) return batch_one_by_one(b);
    inputs.push_back(is_shared ? b.x[i] : b.full(i));
  }
  ++settings.axis;
  return b.apply(inputs, Attributes::of(settings), b.shape());
}

Tensor placed_one_by_one(const Node& node, std::span<const Tensor> x) {
  const auto [axis, marks, kind, has_base, step] = node.attributes.as<UnsliceSettings>();
  Tensor total = has_base ? x.back() : Tensor();
  for (std::size_t i = 0; i + 1 < x.size(); i += 2) {
    // Only −0 leaves a base as it is.
    const Tensor one = placed(std::array{Piece{kind, x[i], x[i + 1], axis, step}}, node.shape, marks != 0 || has_base);
    total = total.defined() ? total + one : one;
  }
  return total;
}

/// For one piece, seen as [outer, count, inner].
OnnxWriter::Name export_unslice(OnnxWriter& w) {
  const auto settings = w.node().attributes.as<UnsliceSettings>();
  const auto folded = [&](bool is_piece) {
    return w.integers([=](const Node& node) {
      const auto [outer, length, inner] = around(node, settings.axis);
      const Node& piece = *node.inputs()[0];
      const std::int64_t count = extent_product(piece, settings.axis, settings.axis + 1 + piece.rank() - node.rank());
      return OnnxWriter::Integers{outer, is_piece ? count : length, inner};
    });
  };
  const OnnxWriter::Name shape = folded(true);
  const auto in_shape = [&](const OnnxWriter::Name& x) { return w.add("Reshape", {x, shape}, {{"allowzero", 1}}); };
  OnnxWriter::Name places = w.x(1);
  if (settings.kind == PieceKind::slice) {
    const auto counted = w.add("Range", {w.number(0), w.add("Gather", {shape, w.number(1)}), w.number(1)});
    places = w.add("Add", {w.add("Mul", {counted, w.integer(settings.step)}), places});
  }
  places =
      settings.kind == PieceKind::elements
          ? in_shape(places)
          : w.add("Expand", {w.add("Flatten", {w.add("Unsqueeze", {places, w.integer(-1)})}, {{"axis", -1}}), shape});
  const auto zeros = w.add("Expand", {w.cast(w.number(0), w.node().dtype), folded(false)});
  return w.in_own_shape(w.add("ScatterAdd", {zeros, places, in_shape(w.x())}, {{"axis", 1}}));
}

/// Slices that lie side by side and fill the axis, as the gradients of a loop's steps do, are just joined. Otherwise an
/// undefined value.
hlo::Value joined_slices(const LoweredOp& op) {
  const auto settings = op.node.attributes.as<UnsliceSettings>();
  std::map<std::int64_t, hlo::Value> by_start;
  for (std::size_t i = 0; i + 1 < op.x.size(); i += 2) {
    if (!op.context.fixes(*op.inputs[i + 1]) || settings.step != 1) return {};
    if (!by_start.emplace(start_of(*op.inputs[i + 1]), op.x[i]).second) return {};
  }
  hlo::Values parts;
  std::int64_t end = 0;
  for (const auto& [start, part] : by_start) {
    if (start != end) return {};
    end += parts.emplace_back(part).extent(settings.axis);
  }
  return end == op.node.extent(settings.axis) ? hlo::concat(parts, settings.axis) : hlo::Value();
}

/// `total` with the piece whose values are input `i`.
hlo::Value with_lowered_piece(const LoweredOp& op, hlo::Value total, std::size_t i) {
  const auto settings = op.node.attributes.as<UnsliceSettings>();
  const std::int64_t extent = op.node.extent(settings.axis);
  const hlo::Value values = op.x[i];
  const hlo::Value places = op.x[i + 1];
  if (settings.kind == PieceKind::indices)
    return hlo::scatter("add", total, hlo::from_start(places, extent), values, settings.axis);
  if (settings.kind == PieceKind::elements)
    return hlo::scatter_elements("add", total, hlo::from_start(places, extent), values, settings.axis);
  if (const Node& start = *op.inputs[i + 1]; op.context.fixes(start))
    return total +
           hlo::place(values, hlo::hidden(op.number(-0.0)), settings.axis, start_of(start), settings.step, extent);
  const hlo::Value steps = hlo::iota(op.function(), {hlo::Scalar::i64, {values.extent(settings.axis)}}, 0);
  return hlo::scatter("add", total, places + steps * static_cast<double>(settings.step), values, settings.axis);
}

hlo::Value lowered_unslice(const LoweredOp& op) {
  const auto settings = op.node.attributes.as<UnsliceSettings>();
  const hlo::Value start = hlo::hidden(op.number(settings.marks != 0 ? -0.0 : 0.0));
  hlo::Value total = settings.has_base ? op.x.back() : hlo::broadcast(start, op.dims());
  if (const hlo::Value joined = settings.kind == PieceKind::slice ? joined_slices(op) : hlo::Value(); joined.defined())
    return total + joined;
  for (std::size_t i = 0; i + 1 < op.x.size(); i += 2) total = with_lowered_piece(op, total, i);
  return total;
}

constexpr Op unslice_op(std::string_view name, const Notation& notation, Reads reads, bool is_for_many = false) {
  return {.name = name,
          .kind = OpKind::joining,
          .batch = batch_unslice,
          .notation = notation,
          .expansion = is_for_many ? placed_one_by_one : nullptr,
          .kernel = unslice_kernel,
          .derivative = unslice_rule,
          .reads = {reads, reads, reads},
          .needs_no_trap_guard = true,
          .onnx = {.write = is_for_many ? nullptr : export_unslice},
          .code = unslice_code,
          .stablehlo = {.write = lowered_unslice}};
}

std::string place_settings(const Node& node) {
  const auto [axis, marks, kind, has_base, step] = node.attributes.as<UnsliceSettings>();
  const std::string range = slice_text(axis, start_of(*node.inputs()[1]), node.inputs()[0]->extent(axis), step);
  return sentence("[", range, "] of ", node.shape);
}

std::string add_at_settings(const Node& node) {
  return sentence("axis ", node.attributes.as<UnsliceSettings>().axis, " of ", node.shape);
}

constexpr Op place_op = unslice_op(
    "place",
    {.form = Form::linear, .text = "place(#0, @)", .latex = "\\operatorname{place}(#0, @)", .settings = place_settings},
    0);
constexpr Op add_at_op = unslice_op("add_at",
                                    {.form = Form::linear,
                                     .text = "add_at(#0, #1, @)",
                                     .latex = "\\operatorname{add\\_at}(#0, #1, @)",
                                     .settings = add_at_settings},
                                    reads_second);
constexpr Op scatter_op = unslice_op("scatter",
                                     {.form = Form::linear,
                                      .text = "scatter(#0, #1, @)",
                                      .latex = "\\operatorname{scatter}(#0, #1, @)",
                                      .settings = add_at_settings},
                                     reads_second);
constexpr Op place_all_op = unslice_op("place_all", {}, 0, true);
constexpr Op add_all_at_op = unslice_op("index_add", {}, reads_second | reads_later, true);

}  // namespace

Tensor placed(std::span<const Piece> pieces, const Shape& shape, bool marks, const Tensor& base) {
  PoolVector<Node*> inputs;
  inputs.reserve(2 * pieces.size() + 1);
  for (const Piece& piece : pieces) inputs.insert(inputs.end(), {&node_of(piece.values), &node_of(piece.place)});
  if (base.defined()) inputs.push_back(&node_of(base));
  const bool is_one = inputs.size() == 2;
  const Piece& first = pieces[0];
  const Op& op = [&]() -> const Op& {
    if (first.kind == PieceKind::slice) return is_one ? use<place_op>() : use<place_all_op>();
    if (!is_one) return use<add_all_at_op>();
    return first.kind == PieceKind::indices ? use<add_at_op>() : use<scatter_op>();
  }();
  const UnsliceSettings settings{first.axis, marks, first.kind, base.defined(), first.step};
  Tensor result = run(op, inputs, Attributes::of(settings), &shape);
  return base.defined() ? result : set_selective(std::move(result), marks);
}

}  // namespace pullback::detail
