#include "io/stored_tensors.hpp"

namespace pullback::detail {

const StoredTensors& StoredTensors::of(const io::TensorFile& file) {
  for (const auto& source : file.stored_->sources) source->check_unchanged();
  return *file.stored_;
}

NamedTensors StoredTensors::read_all(bool keep_half) const {
  if (verify_unreadable) verify_unreadable();
  NamedTensors all;
  std::string reason = unreadable.empty() ? "" : unreadable.begin()->second;
  for (const auto& [name, entry] : entries) {
    try {
      all.emplace_hint(all.end(), name, read(entry, keep_half));
    } catch (const UnsupportedArray& error) {  // Only the elements show an unsigned number that is too large.
      reason = error.what();
    }
  }
  if (all.empty() && !reason.empty()) throw Error(reason);
  return all;
}

}  // namespace pullback::detail
