#include "pullback/nn/average.hpp"

#include "core/cell.hpp"
#include "core/leaf.hpp"
#include "core/option_checks.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {
namespace {

template <class Part>
void check_alike(const nn::Module::Named<Part>& own, const nn::Module::Named<Part>& given) {
  const auto form_of = [](const auto& entry) { return std::pair(entry.first, entry.second.value().shape()); };
  if (!std::ranges::equal(own, given, {}, form_of, form_of))
    fail("Averaged", "the model no longer has the parts that it had when its average was made");
}

}  // namespace

void prepare_average(const nn::Module& average) {
  average.freeze();
  for (const Parameter& own : average.parameters()) {
    if (is_half(own.dtype())) give_value(Access::member(own).part(), own.value().to(f32));
  }
}

void update_average(const nn::Module& average, const nn::Module& latest, const nn::Buffer& count,
                    std::optional<double> decay) {
  check_share("Averaged", "decay", decay.value_or(0));
  check_alike(average.named_parameters(), latest.named_parameters());
  check_alike(average.named_buffers(), latest.named_buffers());
  const NoGrad no_grad;
  const Tensor seen = count.value();
  const Tensor share = decay ? where(seen == 0, 1.0, 1 - *decay) : 1 / (seen + 1);
  // All are made before any is assigned, since a tied parameter is listed twice.
  std::vector<Tensor> blended;
  for (auto next = latest.named_parameters().begin(); const auto& [name, own] : average.named_parameters()) {
    if (is_half(own.dtype()))
      fail("Averaged", name, " was converted to ", own.dtype(), ", which rounds updates away. Keep the average in f32");
    const Tensor given = (next++)->second;
    blended.push_back(where(seen == 0, given, own + share * (given - own)).to(own.dtype()));
  }
  for (auto next = blended.begin(); const auto& [name, own] : average.named_parameters()) own.assign(*next++);
  for (auto next = latest.named_buffers().begin(); const auto& [name, own] : average.named_buffers())
    own.assign((next++)->second);
  count.assign(seen + 1);
}

}  // namespace pullback::detail
