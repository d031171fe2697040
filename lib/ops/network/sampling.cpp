// In simple ops, every combination of taps is looked up in a table of the elements. That has one more column, of zeros,
// for the taps that fall outside. Linear sampling of images and volumes has kernels, for which this is the expansion.
#include "ops/network/sampling.hpp"

#include "kernels/network/sampling.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/results.hpp"
#include "ops/support/selected_zeros.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {

namespace {

/// For an input of some shape. Each part is [combinations, batch, samples].
class TapCombinations {
 public:
  TapCombinations(const Shape& input, std::span<const AxisTaps> axes) : input_(input) {
    std::int64_t stride = 1;
    for (std::size_t axis = 2; axis < input.size(); ++axis) stride *= input[axis];
    outside_ = input[0] * stride;
    offsets_ = reshape(arange(input[0]) * stride, {1, input[0], 1});
    for (std::size_t axis = 2; const AxisTaps& taps : axes) {
      const std::int64_t extent = input[axis++];
      stride /= extent;
      const Tensor is_inside = (taps.places >= 0) & (taps.places < extent);
      const Tensor steps = where(is_inside, taps.places.detach(), 0).to(i64) * stride;
      offsets_ = flatten(unsqueeze(offsets_, 1) + where(is_inside, steps, outside_), 0, 1);
    }
    offsets_ = minimum(offsets_, outside_);
  }

  static Tensor weights_of(std::span<const AxisTaps> axes) {
    Tensor weights = axes[0].weights;
    for (const AxisTaps& taps : axes.subspan(1)) weights = flatten(unsqueeze(weights, 1) * taps.weights, 0, 1);
    return weights;
  }

  /// With a first axis for the channels.
  Tensor values_in(const Tensor& x) const {
    return take_unchecked(pad(reshape(transpose(x, 0, 1), {input_[1], outside_}), {{0, 0}, {0, 1}}), offsets_, 1);
  }

  /// The adjoint of that, onto selected zeros.
  Tensor added_up(const Tensor& values) const {
    const Tensor none = broadcast_to(selected_zero(values.dtype()), {input_[1], outside_ + 1});
    const Tensor table = index_add(none, 1, flatten(offsets_), flatten(values, 1));
    Shape turned = input_;
    turned.set(0, input_[1]);
    turned.set(1, input_[0]);
    return transpose(reshape(narrow(table, 1, 0, outside_), turned), 0, 1);
  }

 private:
  Shape input_;
  std::int64_t outside_;
  Tensor offsets_;
};

/// Two elements outside, nothing changes any more, but an infinite place would have no fraction.
std::vector<AxisTaps> linear_taps(const Shape& input, std::span<const Tensor> places) {
  std::vector<AxisTaps> axes;
  for (const Tensor& given : places) {
    const Tensor place = clip(given, -2, input[2 + axes.size()]);
    const Tensor below = floor(place.detach());
    const Tensor fraction = place - below;
    axes.push_back({stack({below, below + 1}), stack({1 - fraction, fraction})});
  }
  return axes;
}

/// A gradient of the result, as [channels, 1, batch, samples].
Tensor for_each_combination(const Tensor& g) { return unsqueeze(transpose(g, 0, 1), 1); }

// The inputs of the three ops end in the places. Before them come the input, the gradient of the result, or both.
// The attribute of the two gradients says whether that of the result may hold selected zeros.

Tensor expanded_spread(const Node& node, std::span<const Tensor> x) {
  const std::vector<AxisTaps> axes = linear_taps(node.shape, x.subspan(1));
  return TapCombinations(node.shape, axes)
      .added_up(chain(for_each_combination(x[0]), TapCombinations::weights_of(axes)));
}

Tensor expanded_sample_slopes(const Node& /*node*/, std::span<const Tensor> x) {
  const std::vector<AxisTaps> axes = linear_taps(x[0].shape(), x.subspan(2));
  const Tensor values = TapCombinations(x[0].shape(), axes).values_in(x[0]);
  const Tensor of_weights = sum(chain(for_each_combination(x[1]), values), 0);
  Tensors slopes;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    std::vector<AxisTaps> differentiated = axes;
    differentiated[axis].weights = tensor({-1, 1}, {2, 1, 1}).to(values.dtype());
    slopes.push_back(sum(chain(of_weights, TapCombinations::weights_of(differentiated)), 0));
  }
  return stack(slopes);
}

/// Calls `work` with the sizes, and the elements of the inputs before the places.
template <class Work>
void with_sampling(const Node& result, const Shape& input, Inputs inputs, const Work& work) {
  const std::size_t axes = input.size() - 2, leading = inputs.size() - axes;
  std::array<std::optional<RowMajor>, 5> arrays;
  for (std::size_t i = 0; i < inputs.size(); ++i) arrays[i].emplace(*inputs[i]);
  with_float_type(result.dtype, [&]<class T>(T) {
    kernels::Sampling<T> sampling{input[0], input[1], inputs.back()->extent(1), static_cast<int>(axes), {}, {}};
    for (std::size_t axis = 0; axis < axes; ++axis) {
      sampling.extents[axis] = input[2 + axis];
      sampling.places[axis] = arrays[leading + axis]->elements<T>();
    }
    work(sampling, arrays[0]->elements<T>(), arrays[1]->elements<T>(), result.elements<T>());
  });
}

bool has_selected_zeros(const Node& result) { return result.attributes.as<bool>(); }

constexpr Op spread_samples_op{
    .name = "spread_samples",
    .batch = batch_merged,
    .expansion = expanded_spread,
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_sampling(result, result.shape, inputs, [&](const auto& sampling, auto* g, auto*, auto* of_x) {
            kernels::spread_samples(sampling, g, has_selected_zeros(result), of_x);
          });
        },
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
    .selects = true,
};

constexpr Op sample_slopes_op{
    .name = "sample_slopes",
    .batch = batch_merged_behind_parts,
    .expansion = expanded_sample_slopes,
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_sampling(result, inputs[0]->shape, inputs, [&](const auto& sampling, auto* x, auto* g, auto* of_places) {
            kernels::slopes_of_samples(sampling, x, g, has_selected_zeros(result), of_places);
          });
        },
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
};

Tensor sampling_rule(const RuleInputs& r) {
  const Attributes selects = Attributes::of(is_selective(r.g));
  const Inputs given = r.node.inputs();
  PoolVector<Node*> inputs(given.begin(), given.end());
  inputs.insert(inputs.begin() + 1, &node_of(r.g));
  if (r.wanted == 0) return run(use<spread_samples_op>(), Inputs(inputs).subspan(1), selects, &r.wanted_shape());
  const Shape shape = with_first_axis(std::ssize(given) - 1, r.wanted_shape(), "grid_sample");
  return r.once([&] { return run(use<sample_slopes_op>(), inputs, selects, &shape); })[r.wanted - 1];
}

constexpr Op sample_op{
    .name = "sample",
    .batch = batch_merged,
    .expansion =
        [](const Node&, std::span<const Tensor> x) {
          return sampled_by_taps(x[0], linear_taps(x[0].shape(), x.subspan(1)));
        },
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_sampling(result, inputs[0]->shape, inputs, [](const auto& sampling, auto* x, auto*, auto* y) {
            kernels::sample_linearly(sampling, x, y);
          });
        },
    .derivative = sampling_rule,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
};

}  // namespace

Tensor sampled_by_taps(const Tensor& x, std::span<const AxisTaps> axes) {
  const Tensor values = TapCombinations(x.shape(), axes).values_in(x);
  return transpose(sum(values * TapCombinations::weights_of(axes), 1), 0, 1);
}

Tensor sampled_linearly(const Tensor& x, std::span<const Tensor> places) {
  const bool has_kernel =
      (places.size() == 2 || places.size() == 3) && extent_product(node_of(x), 2, 2 + places.size()) <= INT32_MAX;
  if (!has_kernel) return sampled_by_taps(x, linear_taps(x.shape(), places));
  PoolVector<Node*> inputs = nodes_of(places);
  inputs.insert(inputs.begin(), &node_of(x));
  const Shape shape{x.shape()[0], x.shape()[1], places[0].shape()[1]};
  return run(use<sample_op>(), inputs, {}, &shape);
}

}  // namespace pullback::detail
