// The operators of transformers: attention, rotary embeddings, and the update of a cache.
#include <cmath>

#include "core/layout.hpp"
#include "onnx/runtime/operators.hpp"
#include "ops/network/rotary.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/support/unit_axes.hpp"

namespace pullback::detail::importing {

namespace {

/// [batch, heads, time, width], from that or from [batch, time, heads · width].
Tensor split_into_heads(const Tensor& x, std::int64_t heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1 || x.shape()[2] % heads != 0)
    reject(x.shape(), " must have four axes, or three of which the last holds a given number of heads");
  return transpose(reshape(x, {x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads}), 1, 2);
}

Tensor in_layout_of(const Tensor& given, const Tensor& by_heads) {
  return given.rank() == 4 ? by_heads : flatten(transpose(by_heads, 1, 2), 2);
}

class AttentionOperator {
 public:
  explicit AttentionOperator(NodeSettings& a)
      : query_heads_(a.integer("q_num_heads", 0)),
        key_heads_(a.integer("kv_num_heads", 0)),
        is_causal_(a.flag("is_causal")),
        scale_(a.take<double>("scale")),
        cap_(a.number("softcap", 0)),
        shown_stage_(a.integer("qk_matmul_output_mode", 0)),
        outputs_(a.outputs) {
    a.take<std::int64_t>("softmax_precision");  // It is never narrower than f32 here.
    if (shown_stage_ < 0 || shown_stage_ > 3) reject("qk_matmul_output_mode = ", shown_stage_, " is not supported");
  }

  Results operator()(const NodeInputs& x) const {
    if (x.has(4) != x.has(5)) reject("it needs both the past keys and the past values, or neither");
    const Tensor q = split_into_heads(x[0], query_heads_);
    Tensor k = split_into_heads(x[1], key_heads_), v = split_into_heads(x[2], key_heads_);
    if (x.has(4)) {
      k = concat({x[4], k}, 2);
      v = concat({x[5], v}, 2);
    }
    const std::int64_t queries = q.shape()[2], keys = k.shape()[2], past = x.has(4) ? x[4].shape()[2] : 0;
    AttentionOptions options{.mask = mask_of(x, keys), .scale = scale_, .grouped = true};
    const bool is_fused = cap_ <= 0 && outputs_ < 4;
    if (is_causal_ && is_fused && !x.has(6) && (past == 0 || past + queries == keys)) {
      options.causal = past == 0;
      options.causal_from_end = past != 0;
    } else if (is_causal_) {
      // In a cache of a fixed size, the queries are the last of the keys that are not padding, as in ONNX Runtime.
      const Tensor earlier = x.has(6) ? counts_of_keys(x) - queries : full({}, past, i64);
      options.mask = hiding(options.mask, unsqueeze(arange(queries), 1) + earlier >= arange(keys));
    }
    std::vector<Value> results{{}, {k}, {v, x.type(2)}, {}};
    if (is_fused) {
      results[0].tensor = attention(q, k, v, options);
    } else {
      std::tie(results[0].tensor, results[3].tensor) = stage_by_stage(q, k, v, options.mask);
    }
    results[0].tensor = in_layout_of(x[0], results[0].tensor);
    return results;
  }

 private:
  /// What is added to the scores.
  static Tensor hiding(const Tensor& mask, const Tensor& is_visible) {
    return where(is_visible, mask.defined() ? Operand(mask) : Operand(0.0), -HUGE_VAL);
  }

  static Tensor counts_of_keys(const NodeInputs& x) { return reshape(x[6], column_of(x[6].size(), 4)); }

  static Tensor mask_of(const NodeInputs& x, std::int64_t keys) {
    Tensor mask = x.has(3) && x[3].dtype() == boolean ? hiding({}, x[3]) : x[3];
    if (mask.defined() && mask.rank() > 0 && mask.shape()[-1] != 1 && mask.shape()[-1] < keys) {
      Integers widths(2 * mask.shape().size());
      widths.back() = keys - mask.shape()[-1];
      mask = padded_or_cut(mask, widths, -HUGE_VAL);
    }
    return x.has(6) ? hiding(mask, arange(keys) < counts_of_keys(x)) : mask;
  }

  /// The result, and the scores at the stage that is asked for.
  std::pair<Tensor, Tensor> stage_by_stage(const Tensor& q, const Tensor& k, const Tensor& v,
                                           const Tensor& mask) const {
    if (k.shape()[1] == 0 || q.shape()[1] % k.shape()[1] != 0)
      reject("the heads of the keys ", k.shape(), " must divide those of the queries ", q.shape());
    const std::int64_t group = q.shape()[1] / k.shape()[1];
    std::array<Tensor, 4> stages;
    stages[0] = matmul(q, transpose(repeat(k, group, 1))) * scale_.value_or(1 / std::sqrt(q.shape()[3]));
    stages[1] = cap_ > 0 ? cap_ * tanh(stages[0] / cap_) : stages[0];
    if (mask.defined() && !broadcasts_to(mask.shape(), stages[1].shape()))
      reject("the mask ", mask.shape(), " does not broadcast to the scores ", stages[1].shape());
    stages[2] = mask.defined() ? stages[1] + mask : stages[1];
    stages[3] = softmax(stages[2], -1);
    return {matmul(stages[3], repeat(v, group, 1)), stages.at(static_cast<std::size_t>(shown_stage_))};
  }

  std::int64_t query_heads_, key_heads_;
  bool is_causal_;
  std::optional<double> scale_;
  double cap_;
  std::int64_t shown_stage_;
  std::size_t outputs_;
};

Kernel bind_rotary_embedding(NodeSettings& a) {
  return [heads = a.integer("num_heads", 0), turned = a.integer("rotary_embedding_dim", 0),
          interleaved = a.flag("interleaved")](const NodeInputs& x) {
    const Tensor vectors = split_into_heads(x[0], heads);
    const std::int64_t width = turned != 0 ? turned : vectors.shape()[3];
    if (width < 2 || width % 2 != 0 || width > vectors.shape()[3])
      reject("it cannot turn ", width, " elements of each vector of ", vectors.shape());
    const auto for_each_position = [&](const Tensor& table) {
      const Tensor rows = x.has(3) ? take(table, x[3], 0) : table;
      if (!broadcasts_to(rows.shape(), {vectors.shape()[0], vectors.shape()[2], width / 2}) || rows.rank() != 3)
        reject("the cosines and sines ", table.shape(), " do not fit the input ", x[0].shape());
      return unsqueeze(rows, 1);
    };
    return in_layout_of(x[0],
                        with_pairs_turned(vectors, for_each_position(x[1]), for_each_position(x[2]), interleaved));
  };
}

Kernel bind_tensor_scatter(NodeSettings& a) {
  return [given = a.integer("axis", -2), wraps = a.choice<bool>("mode", {"linear", "circular"})](const NodeInputs& x) {
    const std::int64_t axis = x.axis(given), extent = x[0].shape()[axis];
    const std::size_t rank = x[0].shape().size();
    if (axis == 0 || x[1].rank() != x[0].rank()) reject("it cannot write ", x[1].shape(), " along axis ", axis);
    const std::int64_t count = x[1].shape()[axis];
    Tensor places = reshape(arange(count), column_of(count, rank - static_cast<std::size_t>(axis)));
    if (x.has(2)) places = places + reshape(x[2], column_of(x[2].size(), rank));
    return scatter(x[0], axis, broadcast_to(wraps ? remainder(places, extent) : places, x[1].shape()), x[1]);
  };
}

}  // namespace

Operators attention_operators() {
  return {
      {.name = "Attention",
       .least_inputs = 3,
       .most_inputs = 7,
       .bind = [](NodeSettings& a) -> Kernel { return AttentionOperator(a); },
       .most_outputs = 4},
      {.name = "RotaryEmbedding",
       .least_inputs = 3,
       .most_inputs = 4,
       .bind = bind_rotary_embedding,
       .constant_inputs = 0b110},
      {"TensorScatter", 2, 3, bind_tensor_scatter},
  };
}

}  // namespace pullback::detail::importing
