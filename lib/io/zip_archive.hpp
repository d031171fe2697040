// The one wrapper of libzip. It reads through a `ByteSource`, so it takes pipes and sees a file change.
#pragma once

#include <zip.h>

#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "io/byte_source.hpp"

namespace pullback::detail {

class ZipArchive {
 public:
  struct Member {
    std::string name;
    std::uint64_t index, size;
    bool can_unpack;  ///< It is stored or deflated, and not encrypted.
  };

  /// Throws unless the directory is whole, and claims no more than could fit.
  explicit ZipArchive(std::shared_ptr<const ByteSource> source);

  const std::vector<Member>& members() const { return members_; }

  /// Lets `use` read a member from its start. Reading its last byte verifies its checksum. Threads take turns.
  void read(const FileContext& file, const Member& member, const std::function<void(const NextBytes&)>& use);

 private:
  static zip_int64_t serve(void* archive, void* data, zip_uint64_t length, zip_source_cmd_t command) noexcept;
  zip_int64_t serve(void* data, zip_uint64_t length, zip_source_cmd_t command);
  void list_members();
  void check_name(const FileContext& file, const Member& member) const;
  /// Throws the source's own error, if that is why libzip failed.
  void rethrow_source_error();

  std::shared_ptr<const ByteSource> source_;
  std::uint64_t position_ = 0;
  std::optional<std::uint64_t> first_read_;  // Where libzip began on the member that is open.
  std::exception_ptr source_error_;          // It cannot pass through C.
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
  std::vector<Member> members_;
  std::mutex mutex_;
};

}  // namespace pullback::detail
