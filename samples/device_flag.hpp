// The flag --device, for the samples that can train on a GPU.
#pragma once

#include <algorithm>
#include <cstdio>
#include <pullback/device.hpp>
#include <pullback/error.hpp>
#include <string>
#include <vector>

/// Takes "--device KIND" out of the words, and finds that device. With no such flag there is no device.
inline pullback::Device take_device_flag(std::vector<std::string>& words) {
  const auto flag = std::ranges::find(words, "--device");
  if (flag == words.end()) return {};
  if (flag + 1 == words.end()) throw pullback::Error("--device needs a kind: cuda, rocm or cpu");
#ifdef PULLBACK_HAS_DEVICE
  pullback::Device device = pullback::Device::find(flag[1]);
  words.erase(flag, flag + 2);
  std::printf("on %s\n", device.name().c_str());
  return device;
#else
  throw pullback::Error("this sample was built without the device component. Configure with -DPULLBACK_DEVICE=ON");
#endif
}
