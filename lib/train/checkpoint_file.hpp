// A checkpoint's bytes, written and read with no second copy of its arrays. docs/files.md gives the format.
#pragma once

#include <unordered_map>

#include "io/file.hpp"
#include "io/stored_tensors.hpp"
#include "pullback/checkpoint.hpp"

namespace pullback::detail {

/// The file for these entries, with its checksum.
FileContents checkpoint_contents(const FileContext& file, const NamedTensors& entries);

/// An open checkpoint. Its large weights and moments stay in the file until they are asked for.
class CheckpointFile {
 public:
  /// Throws unless it is whole. An older version is brought to the current one, which may take the names that `state`
  /// has.
  CheckpointFile(const std::shared_ptr<const ByteSource>& source, const TrainingState& state);

  /// For an array that is still in the file, a stand-in of its shape and dtype that takes no memory.
  const NamedTensors& entries() const { return entries_; }

  bool is_unread(const Tensor& entry) const { return unread_.contains(&node_of(entry)); }
  /// The elements of one of the entries.
  Tensor read(const Tensor& entry) const;
  /// Reads an entry that is unread into a contiguous node of its shape and dtype.
  void read_into(const Tensor& entry, const Node& node) const;

 private:
  NamedTensors entries_;
  /// Each also holds its stand-in, so that no other node gets that address.
  std::unordered_map<const Node*, std::pair<Tensor, StoredTensors::Entry>> unread_;
};

/// Version 1 knew parameters by their places, and nothing of a run's data or loss.
NamedTensors from_version_1(NamedTensors entries, const TrainingState& state);

}  // namespace pullback::detail
