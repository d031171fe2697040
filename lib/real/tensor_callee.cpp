// A function of tensors as a callee.
//
// It is called once, and its graph is kept. Every later derivative is at the same point, so it needs only that graph,
// and what the function referred to may be gone by then. A gradient is one more graph, on the same inputs and the
// seeds.
#include <deque>
#include <pullback/creation.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/real/call.hpp>

#include "autodiff/backward.hpp"
#include "ops/support/selected_zeros.hpp"
#include "real/trace.hpp"
#include "transform/tangents.hpp"

namespace pullback::real::inner {
namespace {

using detail::Tensors;

/// Cuts numbers into tensors like these. A part that is all −0 is left undefined.
Tensors derivatives_like(const Tensors& tensors, std::span<const double> numbers) {
  Tensors parts;
  for (const Tensor& like : tensors) {
    const std::span part = numbers.first(static_cast<std::size_t>(like.size()));
    numbers = numbers.subspan(part.size());
    const bool is_reached = like.tracked() && !std::ranges::all_of(part, is_selected);
    parts.push_back(is_reached ? detail::set_selective(tensor(part, like.shape()), true) : Tensor());
  }
  return parts;
}

/// Writes each part that is defined to its place among numbers for tensors like these.
void write_parts(const Tensors& parts, const Tensors& tensors, std::span<double> numbers) {
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::span place = numbers.first(static_cast<std::size_t>(tensors[i].size()));
    numbers = numbers.subspan(place.size());
    if (parts[i].defined()) broadcast_to(parts[i], tensors[i].shape()).copy_to(place);
  }
}

class TensorCallee final : public Callee {
 public:
  /// `parent` has made the inputs that this starts with.
  explicit TensorCallee(std::shared_ptr<const Callee> parent = nullptr, Tensors inputs = {})
      : parent_(std::move(parent)), inputs_(std::move(inputs)) {}

  Tensor add_input(const Tensor& value) { return inputs_.emplace_back(*points_.emplace_back(value)); }

  void set_outputs(Tensors outputs) {
    outputs_ = std::move(outputs);
    std::size_t count = 0;
    for (const Tensor& output : outputs_) count += static_cast<std::size_t>(output.size());
    values.resize(count);
    write_parts(outputs_, outputs_, values);
  }

  void pull(std::span<const double> of_y, std::span<double> of_x) const override {
    const detail::ModeScope plain({.tracking = false});
    write_parts(gradients_from(derivatives_like(outputs_, of_y)), inputs_, of_x);
  }

  void push(std::span<const double> of_x, std::span<double> of_y) const override {
    const detail::ModeScope plain({.tracking = false});
    const Tensors tangents = derivatives_like(inputs_, of_x);
    write_parts(detail::pushed_forward(outputs_, inputs_, tangents, "real::call"), outputs_, of_y);
  }

  std::vector<Traced> traced_pull(std::span<const Traced> x, std::span<const Traced> /*y*/,
                                  std::span<const Traced> of_y) const override {
    const detail::ModeScope plain({});
    const auto gradient = std::make_shared<TensorCallee>(shared_from_this(), inputs_);
    std::vector<Traced> point(x.begin(), x.end());
    Tensors seeds;
    for (const Tensor& output : outputs_) {
      const std::span part = of_y.first(static_cast<std::size_t>(output.size()));
      of_y = of_y.subspan(part.size());
      Tensor& seed = seeds.emplace_back();
      if (!output.tracked() || std::ranges::all_of(part, is_unreached)) continue;
      seed = detail::as_selective(gradient->add_input(tensor(numbers_of(part), output.shape())));
      point.insert(point.end(), part.begin(), part.end());
    }
    Tensors gradients = gradients_from(seeds);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) gradients[i] = full(inputs_[i].shape(), -0.0, f64);
    }
    gradient->set_outputs(std::move(gradients));
    return results_of(gradient, std::span<const Traced>(point));
  }

 private:
  Tensors gradients_from(const Tensors& seeds) const {
    Tensors gradients;
    for (detail::Cotangent& gradient : detail::pulled_back(outputs_, seeds, inputs_))
      gradients.push_back(gradient.whole());
    return gradients;
  }

  std::shared_ptr<const Callee> parent_;
  std::deque<detail::Point> points_;
  Tensors inputs_;
  Tensors outputs_;
};

}  // namespace

Tensor tensor_of(std::span<const double> numbers, const Shape& shape) { return tensor(numbers, shape); }

std::pair<CalleePtr, std::vector<Shape>> tensor_callee(const OfTensors& function, const TensorArguments& arguments) {
  const detail::ModeScope plain({.checking = detail::modes.checking, .default_dtype = f64});
  const auto callee = std::make_shared<TensorCallee>();
  Tensors given;
  for (std::size_t i = 0; i < arguments.tensors.size(); ++i)
    given.push_back(arguments.varies[i] ? callee->add_input(arguments.tensors[i]) : arguments.tensors[i].detach());
  Tensors outputs = function(given);
  std::vector<Shape> shapes;
  for (Tensor& output : outputs) {
    if (output.dtype() != f64) output = output.to(f64);
    shapes.push_back(output.shape());
  }
  callee->set_outputs(std::move(outputs));
  return {callee, std::move(shapes)};
}

}  // namespace pullback::real::inner
