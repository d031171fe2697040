// .npz: a zip archive of .npy files.
#include "io/npy.hpp"
#include "io/stored_tensors.hpp"
#include "io/zip_archive.hpp"
#include "text/escape.hpp"

namespace pullback::detail {
namespace {

/// One file within the archive, which it keeps open.
class NpzMember {
 public:
  NpzMember(const FileContext& whole, std::shared_ptr<ZipArchive> archive, const ZipArchive::Member& member)
      : caller_(whole.caller),
        path_(sentence(whole.path, ": ", shortened(member.name, 100))),
        archive_(std::move(archive)),
        member_(&member) {}

  /// As NumPy names it.
  std::string name() const { return is_npy() ? member_->name.substr(0, member_->name.size() - 4) : member_->name; }

  StoredArray header() const {
    if (!is_npy()) throw file().unsupported("it is not a .npy file");
    check_method();
    StoredArray array{};
    archive_->read(file(), *member_,
                   [&](const NextBytes& next) { array = read_npy_header(file(), next, member_->size); });
    return array;
  }

  Tensor read(bool keep_half) const {
    Tensor tensor;
    archive_->read(file(), *member_, [&](const NextBytes& next) {
      tensor = read_npy_header(file(), next, member_->size).read(file(), next, keep_half);
    });
    return tensor;
  }

  std::string read_word() const {
    check_method();
    std::string word;
    archive_->read(file(), *member_, [&](const NextBytes& next) { word = read_npy_word(file(), next, member_->size); });
    return word;
  }

  void verify_checksum() const {
    check_method();
    std::vector<char> piece(std::min<std::uint64_t>(member_->size, 1 << 20));
    archive_->read(file(), *member_, [&](const NextBytes& next) {
      for (std::uint64_t done = 0; done < member_->size; done += piece.size())
        next(std::min<std::uint64_t>(piece.size(), member_->size - done), piece.data());
    });
  }

 private:
  void check_method() const {
    if (member_->can_unpack) return;
    throw file().unsupported(
        "it is damaged, encrypted, or packed by a method other than deflate. Save it with numpy.savez");
  }

  FileContext file() const { return {caller_, path_}; }
  bool is_npy() const { return member_->name.ends_with(".npy"); }

  std::string_view caller_;
  std::string path_;
  std::shared_ptr<ZipArchive> archive_;
  const ZipArchive::Member* member_;
};

}  // namespace

StoredTensors open_npz(const std::shared_ptr<const ByteSource>& source) {
  const FileContext file = source->file();
  const auto archive = std::make_shared<ZipArchive>(source);
  StoredTensors contents{.entries = {}, .sources = {source}};
  std::vector<NpzMember> unreadable;
  bool is_from_torch = false;
  for (const ZipArchive::Member& listed : archive->members()) {
    if (listed.name.ends_with('/') || listed.name.starts_with("__MACOSX/")) continue;
    is_from_torch = is_from_torch || listed.name.ends_with("data.pkl");
    const NpzMember member(file, archive, listed);
    try {
      const auto unpack = [member](bool keep_half) { return member.read(keep_half); };
      contents.entries.emplace(member.name(), StoredTensors::Entry{member.header(), source, 0, unpack});
    } catch (const UnsupportedArray& error) {
      contents.unreadable.emplace(member.name(), error.what());
      unreadable.push_back(member);
    }
  }
  if (is_from_torch && contents.entries.empty())
    file.refuse("it is a zip archive, as torch.save writes. Use safetensors.torch.save_file");
  // An array "a.npy" comes before another file that is named "a".
  std::erase_if(contents.unreadable, [&](const auto& entry) { return contents.entries.contains(entry.first); });
  contents.verify_unreadable = [unreadable] { std::ranges::for_each(unreadable, &NpzMember::verify_checksum); };
  contents.read_word = [unreadable](const std::string& name) {
    const auto member = std::ranges::find(unreadable, name, &NpzMember::name);
    return member == unreadable.end() ? std::string() : member->read_word();
  };
  return contents;
}

}  // namespace pullback::detail
