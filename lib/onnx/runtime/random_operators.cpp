// Operators that draw from the model's generator.
#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

namespace {

/// What every such operator has. No two runtimes make the same numbers from a node's own seed, so that is not used.
class DrawSettings {
 public:
  explicit DrawSettings(NodeSettings& a) {
    a.take<double>("seed");
    if (const auto number = a.take<std::int64_t>("dtype")) type_ = element_type_numbered(*number);
  }

  ElementType type_or(ElementType usual) const { return type_.value_or(usual); }

 private:
  std::optional<ElementType> type_;
};

template <bool is_normal, bool is_like>
Kernel bind_random(NodeSettings& a) {
  const double offset = a.number(is_normal ? "mean" : "low", 0);
  const double scale = is_normal ? a.number("scale", 1) : a.number("high", 1) - offset;
  const Shape shape = is_like ? Integers() : a.required<Integers>("shape");
  return [offset, scale, shape, settings = DrawSettings(a)](const NodeInputs& x) {
    const ElementType type = settings.type_or(is_like ? x.type(0) : ElementType::float32);
    if (!is_float(held_as(type))) reject("a dtype that is no float is not supported");
    Rng rng = x.next_rng();
    const Tensor draws = (is_normal ? randn : rand)(is_like ? x[0].shape() : shape, rng, widened(held_as(type)));
    return Value{draws * scale + offset, type};
  };
}

Kernel bind_bernoulli(NodeSettings& a) {
  return [settings = DrawSettings(a)](const NodeInputs& x) {
    const ElementType type = settings.type_or(x.type(0));
    Rng rng = x.next_rng();
    return Value{cast_to(rand(x[0].shape(), rng, f64) < x[0], type), type};
  };
}

Kernel bind_multinomial(NodeSettings& a) {
  return [settings = DrawSettings(a), count = a.integer("sample_size", 1)](const NodeInputs& x) {
    Rng rng = x.next_rng();
    return Value{multinomial(softmax(x[0].detach(), -1), count, rng, true), settings.type_or(ElementType::int32)};
  };
}

}  // namespace

Operators random_operators() {
  Operators rows{
      {"RandomNormal", 0, 0, bind_random<true, false>},
      {"RandomNormalLike", 1, 1, bind_random<true, true>},
      {"RandomUniform", 0, 0, bind_random<false, false>},
      {"RandomUniformLike", 1, 1, bind_random<false, true>},
      {"Bernoulli", 1, 1, bind_bernoulli},
      {"Multinomial", 1, 1, bind_multinomial},
  };
  for (Operator& row : rows) row.draws = true;
  return rows;
}

}  // namespace pullback::detail::importing
