// .npz: a zip archive of .npy files.
#include <minizip/unzip.h>

#include <array>
#include <mutex>

#include "io/npy.hpp"
#include "io/stored_tensors.hpp"
#include "kernels/parallel.hpp"
#include "text/escape.hpp"

namespace pullback::detail {
namespace {

std::uint64_t extended_checksum(std::uint64_t checksum, const Bytef* bytes, std::int64_t count) {
  constexpr std::int64_t piece = 1 << 19;
  std::vector<uLong> sums(static_cast<std::size_t>(kernels::divide_up(count, piece)));
  const auto length = [&](std::int64_t i) { return std::min(piece, count - i * piece); };
  kernels::parallel_for(std::ssize(sums), 0.3 * static_cast<double>(count), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      sums.data()[i] = crc32(0, bytes + i * piece, static_cast<uInt>(length(i)));
  });
  for (std::int64_t i = 0; i < std::ssize(sums); ++i) checksum = crc32_combine(checksum, sums.data()[i], length(i));
  return checksum;
}

/// It reads one member at a time.
struct Archive {
  explicit Archive(std::shared_ptr<const ByteSource> file)
      : source(std::move(file)), zip(unzOpen64(source->file().path.c_str()), unzClose) {
    if (zip == nullptr) source->file().refuse("it is not a whole zip archive, as an .npz is");
  }

  /// Calls `use(file, array, next)` for the member at `place`, once its header is read.
  template <class Use>
  auto with_member(const unz64_file_pos& place, const std::string& name, std::uint64_t size, Use use) {
    const std::lock_guard lock(mutex);
    const std::string path = sentence(source->file().path, ": ", shortened(name, 100));
    const FileContext file{source->file().caller, path};
    unz_file_info64 info{};
    if (unzGoToFilePos64(zip.get(), &place) != UNZ_OK ||
        unzGetCurrentFileInfo64(zip.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK ||
        unzOpenCurrentFile(zip.get()) != UNZ_OK)
      file.refuse("it is damaged, or packed by an unknown method");
    const NextBytes inflate = [&](std::uint64_t count, void* to) {
      for (std::uint64_t done = 0; done < count;) {
        const int got = unzReadCurrentFile(zip.get(), static_cast<char*>(to) + done,
                                           static_cast<unsigned>(std::min<std::uint64_t>(count - done, 1 << 30)));
        if (got <= 0) file.refuse("it is damaged or truncated");
        done += static_cast<std::uint64_t>(got);
      }
    };
    // A member that is not compressed is read and summed on several threads.
    const std::uint64_t start = unzGetCurrentFileZStreamPos64(zip.get());
    const std::uint64_t behind =
        name.size() + 4 + static_cast<std::uint64_t>(unzGetLocalExtrafield(zip.get(), nullptr, 0));
    if (behind > start || source->text(start - behind, name.size()) != name)
      file.refuse("it is damaged: its name is not the same in both places");
    std::uint64_t copied = 0, checksum = 0;
    const NextBytes copy = [&](std::uint64_t count, void* to) {
      if (start + copied + count > source->size() || copied + count > size) file.refuse("it is damaged or truncated");
      source->from(start + std::exchange(copied, copied + count))(count, to);
      checksum = extended_checksum(checksum, static_cast<const Bytef*>(to), static_cast<std::int64_t>(count));
    };
    const NextBytes& next = info.compression_method == 0 ? copy : inflate;
    auto result = use(file, read_npy_header(file, next, size), next);
    if (unzCloseCurrentFile(zip.get()) != UNZ_OK || (copied == size && checksum != info.crc))
      file.refuse("it is damaged: its checksum is wrong");
    return result;
  }

  std::shared_ptr<const ByteSource> source;
  std::unique_ptr<void, int (*)(unzFile)> zip;
  std::mutex mutex;
};

}  // namespace

StoredTensors open_npz(const std::shared_ptr<const ByteSource>& source) {
  constexpr std::uint64_t best_ratio = 1032;  // Of deflate.
  const FileContext file = source->file();
  if (source->size() == 22 && source->text(0, 4) == "PK\x05\x06") return {};  // Which minizip does not open.
  const auto archive = std::make_shared<Archive>(source);
  void* const zip = archive->zip.get();
  StoredTensors contents;
  std::uint64_t total = 0;
  for (int status = unzGoToFirstFile(zip); status != UNZ_END_OF_LIST_OF_FILE; status = unzGoToNextFile(zip)) {
    unz_file_info64 info{};
    unz64_file_pos place{};
    std::string member(UINT16_MAX, 0);
    if (status != UNZ_OK ||
        unzGetCurrentFileInfo64(zip, &info, member.data(), member.size(), nullptr, 0, nullptr, 0) != UNZ_OK ||
        unzGetFilePos64(zip, &place) != UNZ_OK)
      file.refuse("the archive's directory is damaged");
    member.resize(info.size_filename);
    if (member.ends_with("data.pkl"))
      file.refuse("it is a zip archive, as torch.save writes. Use safetensors.torch.save_file");
    if (member.ends_with('/') || member.starts_with("__MACOSX/")) continue;
    if (!member.ends_with(".npy")) file.refuse("it holds ", shortened(member, 100), ", which is not a .npy file");
    const std::string name = member.substr(0, member.size() - 4);
    const std::uint64_t size = info.uncompressed_size;
    total += size;
    if (size > most_file_bytes || total > most_file_bytes) file.refuse("it unpacks to more than the limit of 8 GiB");
    if (total > best_ratio * source->size()) file.refuse("the archive is damaged: it claims more than it could hold");
    const StoredArray array = archive->with_member(
        place, name, size, [](const FileContext&, const StoredArray& found, const NextBytes&) { return found; });
    const auto unpack = [=](bool keep_half) {
      return archive->with_member(place, name, size,
                                  [&](const FileContext& own, const StoredArray& found, const NextBytes& next) {
                                    return found.read(own, next, keep_half);
                                  });
    };
    if (!contents.entries.emplace(name, StoredTensors::Entry{array, source, 0, unpack}).second)
      file.refuse("two entries have the same name");
  }
  return contents;
}

}  // namespace pullback::detail
