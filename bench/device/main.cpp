// Times one workload on a device, and prints the microseconds of a step through each interface as JSON.
//
//   pullback_device_bench KIND WORKLOAD full|tf32|bf16    Only full precision is repeatable.
#include <chrono>
#include <cstdio>
#include <iostream>
#include <map>

#include "workloads.hpp"

namespace pullback::bench {
namespace {

constexpr int timed_epochs = 3;

/// What the jitted functions call, since they may not capture.
const DeviceWorkload* current = nullptr;

Tensor loss_of(const Tensor& inputs, const Tensor& targets) { return current->loss(inputs, targets); }

Tensor take_step(optim::Optimizer& optimizer, const Tensor& inputs, const Tensor& targets) {
  const Tensor loss = loss_of(inputs, targets);
  optimizer.step(loss.backward());
  return loss.detach();
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Whole epochs, with their shuffling. The first, which compiles, is left out.
template <class Loss>
double through_fit(const Loss& loss, const Dataset& data, const Device& device) {
  const FitOptions options{
      .batching = Batching::mini_batch(current->rows), .epochs = 1 + timed_epochs, .progress = false, .device = device};
  const std::vector<Epoch> epochs = fit(loss, data, *current->optimizer, options).epochs;
  std::vector<double> seconds;
  for (std::size_t i = 1; i < epochs.size(); ++i) seconds.push_back(epochs[i].seconds - epochs[i - 1].seconds);
  return 1e6 * median(seconds) / static_cast<double>(current->batches);
}

/// On one batch, which stays on the device.
double through_jit(const Device& device) {
  const auto step = jit(take_step, {.device = device}, *current->optimizer);
  const std::vector<Tensor> batch = current->data(current->rows).tensors();
  std::vector<double> seconds;
  for (int round = 0; round <= timed_epochs; ++round) {
    const auto start = std::chrono::steady_clock::now();
    Tensor loss;
    for (std::int64_t i = 0; i < current->batches; ++i) loss = step(batch[0], batch[1]);
    static_cast<void>(loss.item());
    if (round > 0) seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return 1e6 * median(seconds) / static_cast<double>(current->batches);
}

void run(const std::vector<std::string>& words) {
  const std::map<std::string, Precision> precisions{
      {"full", Precision::full}, {"tf32", Precision::tf32}, {"bf16", Precision::bf16}};
  if (words.size() != 3 || !precisions.contains(words[2]))
    throw Error("usage: pullback_device_bench KIND WORKLOAD full|tf32|bf16");
  const Precision precision = precisions.at(words[2]);
  const Device device =
      Device::find(words[0]).with({.precision = precision, .repeatable = precision == Precision::full});
  const DeviceWorkload workload(words[1]);
  current = &workload;
  const Dataset data = workload.data(workload.rows * workload.batches);
  const double jitted = through_fit(jit(loss_of), data, device);
  const double plain = through_fit(loss_of, data, device);
  std::printf(R"({"device": "%s", "fit": %.1f, "fit, not jitted": %.1f, "jit": %.1f})"
              "\n",
              device.name().c_str(), jitted, plain, through_jit(device));
}

}  // namespace
}  // namespace pullback::bench

int main(int argc, char** argv) try {
  pullback::bench::run({argv + 1, argv + argc});
} catch (const pullback::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
