// An open file.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>

namespace pullback::detail {

/// Negative if it could not be opened.
class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  operator int() const { return number_; }

 private:
  int number_;
};

}  // namespace pullback::detail
