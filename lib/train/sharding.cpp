#include "train/sharding.hpp"

#include <cmath>

#include "pullback/pullback.hpp"

namespace pullback::detail {

Evaluation joined_evaluation(Team& team, const Evaluation& own, const Batch& batch, const Parameters& parameters,
                             const nn::Module* model) {
  // Each tensor follows a count of the members that have it.
  PoolVector<double> sums;
  const auto add = [&](const Tensor& value, std::int64_t size, double weight = 1) {
    sums.push_back(value.defined() ? 1 : 0);
    sums.resize(sums.size() + static_cast<std::size_t>(size));
    const auto place = std::span(sums).last(static_cast<std::size_t>(size));
    if (value.defined()) value.copy_to(place);
    for (double& element : place) element *= weight;
  };
  const nn::Module::Named<nn::Buffer> buffers =
      model != nullptr ? model->named_buffers() : nn::Module::Named<nn::Buffer>{};
  add(own.loss, 1);
  for (const Parameter& parameter : parameters)
    add(own.contains(parameter) ? own[parameter] : Tensor(), parameter.size());
  for (const auto& entry : buffers)
    add(batch.rows > 0 ? entry.second.value() : Tensor(), entry.second.value().size(), static_cast<double>(batch.rows));
  // A member with no samples drew no masks. All take rank 0's count of draws, which a double holds exactly.
  const auto generators = model != nullptr ? model->named_generators() : nn::Module::Named<nn::Generator>{};
  for (const auto& entry : generators)
    sums.push_back(team.rank() == 0 ? static_cast<double>(entry.second.source().state()[1]) : 0);
  team.sum(sums);

  std::size_t next = 0;
  const auto take_sum = [&](const Shape& shape, std::int64_t size) {
    const bool is_present = sums[next] > 0;
    const auto place = std::span(sums).subspan(next + 1, static_cast<std::size_t>(size));
    next += 1 + place.size();
    return is_present ? tensor(place, shape) : Tensor();
  };
  Evaluation total{take_sum({}, 1), {}};
  for (const Parameter& parameter : parameters) {
    if (const Tensor gradient = take_sum(parameter.shape(), parameter.size()); gradient.defined())
      total.set(parameter, gradient);
  }
  for (const auto& [name, buffer] : buffers) {
    const Tensor old = buffer;
    Tensor mean = take_sum(old.shape(), old.size()) / batch.all_rows;
    if (!is_float(old.dtype())) mean = (mean + sign(mean) / 2).to(i64);  // To the nearest whole number.
    buffer.assign(mean.to(old.dtype()));
  }
  for (const auto& [name, generator] : generators)
    generator.source().load_state({generator.source().state()[0], static_cast<std::uint64_t>(sums[next++])});
  return total;
}

bool is_true_for_any(Team* team, bool own) {
  double count = own ? 1 : 0;
  if (team != nullptr) team->sum({&count, 1});
  return count > 0;
}

}  // namespace pullback::detail
