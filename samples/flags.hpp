// Flags on the command line that are followed by a value, such as --device.
#pragma once

#include <algorithm>
#include <cstdio>
#include <optional>
#include <pullback/device.hpp>
#include <pullback/error.hpp>
#include <string>
#include <vector>

/// Takes a flag and its value out of the words, and returns the value. A flag that has none is left among them.
inline std::optional<std::string> take_flag(std::vector<std::string>& words, const std::string& flag) {
  const auto found = std::ranges::find(words, flag);
  if (words.end() - found < 2) return std::nullopt;
  std::string value = found[1];
  words.erase(found, found + 2);
  return value;
}

/// Takes "--device KIND" out of the words, and finds that device. With no such flag there is no device.
inline pullback::Device take_device_flag(std::vector<std::string>& words) {
  if (std::ranges::count(words, "--device") == 0) return {};
  const std::optional<std::string> kind = take_flag(words, "--device");
  if (!kind) throw pullback::Error("--device needs a kind: cuda, rocm or cpu");
#ifdef PULLBACK_HAS_DEVICE
  pullback::Device device = pullback::Device::find(*kind);
  std::printf("on %s\n", device.name().c_str());
  return device;
#else
  throw pullback::Error("this sample was built without the device component. Configure with -DPULLBACK_DEVICE=ON");
#endif
}
