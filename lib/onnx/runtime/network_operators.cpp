// Products, normalisations and losses.
#include "core/layout.hpp"
#include "onnx/runtime/operators.hpp"
#include "onnx/runtime/packed_weight.hpp"

namespace pullback::detail::importing {

namespace {

Tensor times(const Tensor& a, const Value& b, bool is_transposed) {
  if (b.packed != nullptr && a.rank() >= 2) return b.packed->after(a, is_transposed);
  return matmul(a, is_transposed ? transpose(b.tensor) : b.tensor);
}

/// Our products are of floats, which would lose the low bits of large integers. So each is split into four digits of 16
/// bits, whose products f64 sums exactly. The total wraps around as ONNX's integers do.
template <class Product>
Tensor integer_product(const Tensor& a, const Tensor& b, const Product& product) {
  constexpr std::int64_t radix = 1 << 16;
  constexpr std::size_t places = 4;
  const auto digits_of = [](Tensor rest) {
    std::array<Tensor, places> digits;
    for (Tensor& digit : digits) {
      digit = remainder(rest, radix).to(f64);
      rest = floor_divide(rest, radix);
    }
    return digits;
  };
  const std::array<Tensor, places> left = digits_of(a);
  const std::array<Tensor, places> right = digits_of(b);
  Tensor total = zeros({}, i64);
  for (std::size_t place = places; place-- > 0;) {
    total = total * radix;
    for (std::size_t i = 0; i <= place; ++i) total = total + product(left[i], right[place - i]).to(i64);
  }
  return total;
}

Results matrix_product(const NodeInputs& x) {
  if (x[0].dtype() != i64 || x[1].dtype() != i64) return times(x[0], x.value(1), false);
  return integer_product(x[0], x[1], [](const Tensor& a, const Tensor& b) { return matmul(a, b); });
}

Results determinant(const NodeInputs& x) { return det(x[0]); }

Kernel bind_gemm(NodeSettings& a) {
  return [alpha = a.number("alpha", 1), beta = a.number("beta", 1), turns_a = a.flag("transA"),
          turns_b = a.flag("transB")](const NodeInputs& x) {
    if (x[0].rank() != 2 || x[1].rank() != 2)
      reject("it needs two matrices, but got ", x[0].shape(), " and ", x[1].shape());
    const auto scaled = [](double factor, const Tensor& term) { return factor == 1 ? term : factor * term; };
    Tensor product = scaled(alpha, times(turns_a ? transpose(x[0]) : x[0], x.value(1), turns_b));
    if (!x.has(2) || beta == 0) return product;
    if (!broadcasts_to(x[2].shape(), product.shape())) reject(x[2].shape(), " does not broadcast to ", product.shape());
    return product + scaled(beta, x[2]);
  };
}

/// Calls `visit` with the letter and the position of each axis that one operand's `term` names.
template <class Visit>
void for_each_letter(std::string_view term, std::int64_t rank, const Visit& visit) {
  const std::size_t dots = term.find("...");
  const std::string_view leading = term.substr(0, dots);
  const std::string_view trailing = dots == std::string_view::npos ? "" : term.substr(dots + 3);
  if (std::ssize(leading) + std::ssize(trailing) > rank) return;  // `einsum` will say so.
  for (std::size_t i = 0; i < leading.size(); ++i) visit(leading[i], static_cast<std::int64_t>(i));
  for (std::size_t i = 0; i < trailing.size(); ++i)
    visit(trailing[i], rank - static_cast<std::int64_t>(trailing.size() - i));
}

/// ONNX broadcasts an extent of 1 to the one that its letter has in another operand. Our `einsum` does so only for
/// "...".
std::vector<Tensor> broadcast_by_letter(const std::vector<std::string>& terms, std::vector<Tensor> operands) {
  if (terms.size() != operands.size()) return operands;
  std::map<char, std::int64_t> extents;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Shape shape = operands[i].shape();
    for_each_letter(terms[i], operands[i].rank(), [&](char letter, std::int64_t axis) {
      if (shape[axis] != 1) extents[letter] = shape[axis];
    });
  }
  for (std::size_t i = 0; i < terms.size(); ++i) {
    Shape shape = operands[i].shape();
    for_each_letter(terms[i], operands[i].rank(), [&](char letter, std::int64_t axis) {
      if (shape[axis] == 1 && extents.contains(letter)) shape.set(axis, extents.at(letter));
    });
    if (shape != operands[i].shape()) operands[i] = broadcast_to(operands[i], shape);
  }
  return operands;
}

Kernel bind_einsum(NodeSettings& a) {
  const auto equation = a.required<std::string>("equation");
  std::vector<std::string> terms(1);
  for (const char symbol : equation.substr(0, equation.find("->"))) {
    if (symbol == ',') {
      terms.emplace_back();
    } else if (symbol != ' ') {
      terms.back() += symbol;
    }
  }
  return [equation, terms](const NodeInputs& x) {
    const std::vector<Tensor> operands = broadcast_by_letter(terms, x.all());
    const bool is_of_two_integers = x.size() == 2 && x[0].dtype() == i64 && x[1].dtype() == i64;
    if (!is_of_two_integers) return einsum(equation, operands);
    return integer_product(operands[0], operands[1], [&](const Tensor& left, const Tensor& right) {
      return einsum(equation, {left, right});
    });
  };
}

double epsilon_of(NodeSettings& a) {
  a.only("stash_type", static_cast<std::int64_t>(ElementType::float32));
  return a.number("epsilon", 1e-5F);
}

Kernel bind_batch_normalization(NodeSettings& a) {
  a.only("spatial", 1);
  const bool is_training = a.flag("training_mode");
  if (a.outputs > 1 && !is_training) reject("more than one output is not supported without training_mode");
  return [is_training, eps = epsilon_of(a), momentum = a.number("momentum", 0.9F)](const NodeInputs& x) -> Results {
    if (!is_training) return batch_norm(x[0], x[3], x[4], x[1], x[2], eps);
    const Tensor y = batch_norm(x[0], {}, {}, x[1], x[2], eps), channels = as_matrix(transpose(x[0], 0, 1), 1);
    const auto moved = [&](const Tensor& old, const Tensor& now) { return momentum * old + (1 - momentum) * now; };
    return std::vector<Value>{
        {y}, {moved(x[3], mean(channels, 1)), x.type(3)}, {moved(x[4], var(channels, 1)), x.type(4)}};
  };
}

/// A scale or a bias for the axes in `shape`, if there is one.
Tensor spread_over(const Tensor& given, const Shape& shape) {
  if (!given.defined() || given.shape() == shape) return given;
  const std::int64_t extra = std::max<std::int64_t>(given.rank() - std::ssize(shape), 0);
  if (size_between(given, 0, extra) != 1)
    reject("a scale or bias ", given.shape(), " that varies outside the normalised axes is not supported");
  return broadcast_to(reshape(given, extents_of(given, extra)), shape);
}

Kernel bind_layer_normalization(NodeSettings& a) {
  return [given = a.integer("axis", -1), eps = epsilon_of(a), outputs = a.outputs](const NodeInputs& x) -> Results {
    const std::int64_t axis = x.axis(given);
    const Shape shape = extents_of(x[0], axis);
    const Tensor y = layer_norm(x[0], shape, spread_over(x[1], shape), spread_over(x[2], shape), eps);
    if (outputs == 1) return y;
    Integers kept = extents_of(x[0], 0, axis);
    kept.resize(x[0].shape().size(), 1);
    const Tensor rows = as_matrix(x[0], axis).to(f32);
    return std::vector<Value>{{y},
                              {reshape(mean(rows, 1), kept), ElementType::float32},
                              {reshape(rsqrt(var(rows, 1) + eps), kept), ElementType::float32}};
  };
}

Kernel bind_rms_normalization(NodeSettings& a) {
  return [axis = a.integer("axis", -1), eps = epsilon_of(a)](const NodeInputs& x) {
    const Shape shape = extents_of(x[0], x.axis(axis));
    return Value{rms_norm(x[0], shape, spread_over(x[1], shape), eps), x.type(1)};
  };
}

Kernel bind_instance_normalization(NodeSettings& a) {
  return [eps = epsilon_of(a)](const NodeInputs& x) { return group_norm(x[0], x[0].shape()[1], x[1], x[2], eps); };
}

Kernel bind_group_normalization(NodeSettings& a) {
  return [groups = a.required<std::int64_t>("num_groups"), eps = epsilon_of(a)](const NodeInputs& x) {
    return group_norm(x[0], groups, x[1], x[2], eps);
  };
}

Kernel bind_lrn(NodeSettings& a) {
  const auto size = a.required<std::int64_t>("size");
  if (size < 1 || size > UINT16_MAX) reject("size must be from 1 to 65535, but is ", size);
  return [size, alpha = a.number("alpha", 1e-4F), beta = a.number("beta", 0.75),
          bias = a.number("bias", 1)](const NodeInputs& x) {
    const Shape shape = x[0].shape();
    const Tensor squares = reshape(square(x[0]), {shape[0], 1, shape[1], size_between(x[0], 2)});
    const Tensor means =
        avg_pool2d(pad(squares, {{0, 0}, {0, 0}, {(size - 1) / 2, size / 2}, {0, 0}}), {size, 1}, {.stride = 1});
    return x[0] / pow(bias + alpha * reshape(means, shape), beta);
  };
}

template <bool takes_logits>
Kernel bind_class_loss(NodeSettings& a) {
  const ClassLossOptions fixed{.ignore_index = a.take<std::int64_t>("ignore_index"),
                               .reduction = a.choice<Reduce>("reduction", {"mean", "sum", "none"})};
  return [fixed, outputs = a.outputs](const NodeInputs& x) -> Results {
    if (x[1].dtype() != i64) reject("the labels must be integers, but are ", x[1].dtype());
    ClassLossOptions options = fixed;
    options.weight = x[2];
    const Tensor loss = (takes_logits ? cross_entropy : nll_loss)(x[0], x[1], options);
    if (outputs == 1) return loss;
    return std::vector<Value>{{loss}, {log_softmax(x[0], 1)}};
  };
}

}  // namespace

Operators network_operators() {
  return {
      {"MatMul", 2, 2, plain<matrix_product>},
      {"Gemm", 2, 3, bind_gemm},
      {"Einsum", 1, many, bind_einsum},
      {"Det", 1, 1, plain<determinant>},
      {.name = "BatchNormalization",
       .least_inputs = 5,
       .most_inputs = 5,
       .bind = bind_batch_normalization,
       .most_outputs = 3,
       .since = 7,
       .statistic_inputs = 0b11000},
      {"LayerNormalization", 2, 3, bind_layer_normalization, 3},
      {"RMSNormalization", 2, 2, bind_rms_normalization},
      {"InstanceNormalization", 3, 3, bind_instance_normalization},
      {"GroupNormalization", 3, 3, bind_group_normalization, 1, 21},
      {"LRN", 1, 1, bind_lrn},
      {.name = "NegativeLogLikelihoodLoss",
       .least_inputs = 2,
       .most_inputs = 3,
       .bind = bind_class_loss<false>,
       .constant_inputs = 0b100},
      {.name = "SoftmaxCrossEntropyLoss",
       .least_inputs = 2,
       .most_inputs = 3,
       .bind = bind_class_loss<true>,
       .most_outputs = 2,
       .constant_inputs = 0b100},
  };
}

}  // namespace pullback::detail::importing
