// How much memory the process holds, as Linux counts it.
#pragma once

#include <malloc.h>

#include <fstream>
#include <string>

namespace bench {

/// `field` is "VmRSS:" for now, or "VmHWM:" for the peak.
inline double resident_megabytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

/// Measures how far the process grows past its size at construction.
class PeakGrowth {
 public:
  PeakGrowth() {
    restart();
    start_ = resident_megabytes("VmRSS:");
  }

  /// Forgets the peak so far, such as that of making the inputs, and the freed pages that malloc has kept.
  static void restart() {
    malloc_trim(0);
    std::ofstream("/proc/self/clear_refs") << "5";
  }
  double megabytes() const { return resident_megabytes("VmHWM:") - start_; }

 private:
  double start_;
};

}  // namespace bench
