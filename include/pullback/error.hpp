/// @file
/// @ingroup topic_tensor
/// The exception that the library throws.
#pragma once

#include <stdexcept>

namespace pullback {

/// Bad input. The message names the operation, the rule that was broken, and the actual shapes or values.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace pullback
