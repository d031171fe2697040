#include "io/zip_archive.hpp"

#include <unordered_set>

namespace pullback::detail {
namespace {

struct ZipError : zip_error_t {
  ZipError() { zip_error_init(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(this); }
};

}  // namespace

ZipArchive::ZipArchive(std::shared_ptr<const ByteSource> source) : source_(std::move(source)) {
  if (source_->size() == 0)
    source_->file().refuse("the file is empty");  // To libzip, that is an archive yet to be made.
  ZipError error;
  zip_source_t* const bytes = zip_source_function_create(serve, this, &error);
  if (bytes == nullptr) throw std::bad_alloc();
  // Not with ZIP_CHECKCONS, under which libzip 1.7 refuses what libarchive writes.
  zip_.reset(zip_open_from_source(bytes, ZIP_RDONLY, &error));
  if (zip_ == nullptr) {
    zip_source_free(bytes);
    rethrow_source_error();
    source_->file().refuse("it is not a whole zip archive, as an .npz is: ", zip_error_strerror(&error));
  }
  list_members();
}

void ZipArchive::list_members() {
  constexpr std::uint64_t best_ratio = 1032;  // Of deflate.
  const auto count = static_cast<std::uint64_t>(zip_get_num_entries(zip_.get(), 0));
  std::uint64_t unclaimed = source_->size();
  std::unordered_set<std::string_view> names;
  for (std::uint64_t index = 0; index < count; ++index) {
    zip_stat_t status;
    if (zip_stat_index(zip_.get(), index, 0, &status) != 0)
      source_->file().refuse("the archive's directory is damaged");
    const bool is_stored = status.comp_method == ZIP_CM_STORE;
    const bool can_unpack =
        (is_stored || status.comp_method == ZIP_CM_DEFLATE) && status.encryption_method == ZIP_EM_NONE;
    const std::uint64_t least_packed = is_stored ? status.size : status.size / best_ratio;
    if (status.comp_size > unclaimed || (can_unpack && status.comp_size < least_packed))
      source_->file().refuse("the archive is damaged: it claims more than it could hold");
    unclaimed -= status.comp_size;
    if (!names.insert(status.name).second) source_->file().refuse("two entries have the same name");
    members_.push_back({status.name, index, status.size, can_unpack});
  }
}

void ZipArchive::read(const FileContext& file, const Member& member, const std::function<void(const NextBytes&)>& use) {
  const std::lock_guard lock(mutex_);
  first_read_.reset();
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> stream(zip_fopen_index(zip_.get(), member.index, 0),
                                                                 zip_fclose);
  if (stream == nullptr) {
    rethrow_source_error();
    file.refuse("it is damaged: ", zip_strerror(zip_.get()));
  }
  check_name(file, member);
  const auto read_some = [&](void* to, std::uint64_t most) {
    const zip_int64_t got = zip_fread(stream.get(), to, most);
    rethrow_source_error();
    if (got < 0) file.refuse("it is damaged: ", zip_file_strerror(stream.get()));
    return static_cast<std::uint64_t>(got);
  };
  std::uint64_t position = 0;
  use([&](std::uint64_t count, void* to) {
    constexpr std::uint64_t piece = 1 << 20;  // The checksum then finds it in the cache.
    for (std::uint64_t done = 0; done < count;) {
      const std::uint64_t got = read_some(static_cast<char*>(to) + done, std::min(count - done, piece));
      if (got == 0) file.refuse("it is damaged or truncated");
      done += got;
    }
    position += count;
    // libzip compares the checksum only when it is asked for more than there is.
    char beyond = 0;
    if (position == member.size && read_some(&beyond, 1) != 0)
      file.refuse("it is damaged: it is longer than it claims");
  });
}

// No checksum covers a name, but the member's own header repeats it after 30 bytes of fields. To open a member, libzip
// first reads among those fields, which shows where they are.
void ZipArchive::check_name(const FileContext& file, const Member& member) const {
  constexpr std::uint64_t field_bytes = 30;
  const std::string_view name = zip_get_name(zip_.get(), member.index, ZIP_FL_ENC_RAW);
  if (first_read_ && source_->text(*first_read_, field_bytes + name.size()).find(name) == std::string::npos)
    file.refuse("it is damaged: its name is not the same in both places");
}

void ZipArchive::rethrow_source_error() {
  if (source_error_) std::rethrow_exception(std::exchange(source_error_, nullptr));
}

zip_int64_t ZipArchive::serve(void* archive, void* data, zip_uint64_t length, zip_source_cmd_t command) noexcept {
  auto* const self = static_cast<ZipArchive*>(archive);
  try {
    return self->serve(data, length, command);
  } catch (...) {
    self->source_error_ = std::current_exception();
    return -1;
  }
}

zip_int64_t ZipArchive::serve(void* data, zip_uint64_t length, zip_source_cmd_t command) {
  ZipError error;
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_STAT: {
      auto* const status = static_cast<zip_stat_t*>(data);
      status->size = source_->size();
      status->valid |= ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    }
    case ZIP_SOURCE_READ: {
      const std::uint64_t count = std::min(length, source_->size() - position_);
      if (!first_read_) first_read_ = position_;
      source_->from(position_)(count, data);
      position_ += count;
      return static_cast<zip_int64_t>(count);
    }
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t place = zip_source_seek_compute_offset(position_, source_->size(), data, length, &error);
      if (place < 0) return -1;
      position_ = static_cast<std::uint64_t>(place);
      return 0;
    }
    case ZIP_SOURCE_TELL:
      return static_cast<zip_int64_t>(position_);
    case ZIP_SOURCE_ERROR:
      zip_error_set(&error, ZIP_ER_EOF, 0);  // Only a seek past the end has no error of our own.
      return zip_error_to_data(&error, data, length);
    default:  // There is nothing to open, close or free.
      return 0;
  }
}

}  // namespace pullback::detail
