// Writes numbers in the format that TensorBoard reads.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace pullback::detail {

class EventFile {
 public:
  /// Makes the folder, and a new file in it. TensorBoard drops what older files there have from `first_step` on.
  EventFile(std::string_view caller, const std::string& folder, std::int64_t first_step);

  /// It is in the file within a second, if more follow.
  void add(std::string_view tag, std::int64_t step, double value);
  void flush();

 private:
  void write_event(std::int64_t step, const std::string& contents);

  std::string_view caller_;
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_{nullptr, std::fclose};
  double flushed_at_ = 0;
};

}  // namespace pullback::detail
