#include <zlib.h>

#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

using namespace std::string_literals;

/// Writes an archive of stored members, with the 64-bit fields of PKWARE's APPNOTE where Python's zipfile uses them.
class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path) : file_(path, std::ios::binary) {}

  /// A `hole` of zeros follows the bytes, and takes no space on disk. The checksum leaves it out.
  void add(const std::string& name, const std::string& bytes, std::uint64_t hole = 0) {
    const std::uint64_t size = bytes.size() + hole;
    const auto start = static_cast<std::uint64_t>(file_.tellp());
    const std::uint64_t checksum = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    const std::string fields =
        field(45, 2) + field(0, 8) + field(checksum, 4) + field(UINT64_MAX, 8) + field(name.size(), 2);
    const std::string sizes = field(size, 8) + field(size, 8);
    file_ << "PK\3\4" << fields << field(20, 2) << name << field(1, 2) << field(16, 2) << sizes << bytes;
    if (hole > 0) file_.seekp(static_cast<std::streamoff>(hole), std::ios::cur);
    directory_ += "PK\1\2" + field(45, 2) + fields + field(28, 2) + std::string(10, '\0') + field(UINT32_MAX, 4) +
                  name + field(1, 2) + field(24, 2) + sizes + field(start, 8);
    ++count_;
  }

  void finish() {
    const auto start = static_cast<std::uint64_t>(file_.tellp());
    const std::string size = field(directory_.size(), 8);
    file_ << directory_;
    if (count_ > UINT16_MAX || start > INT32_MAX) {
      file_ << "PK\6\6" << field(44, 8) << field(45, 2) << field(45, 2) << field(0, 8) << field(count_, 8)
            << field(count_, 8) << size << field(start, 8);
      file_ << "PK\6\7" << field(0, 4) << field(start + directory_.size(), 8) << field(1, 4);
    }
    const std::string count = field(std::min<std::uint64_t>(count_, UINT16_MAX), 2);
    file_ << "PK\5\6" << field(0, 4) << count << count << size.substr(0, 4)
          << field(std::min<std::uint64_t>(start, UINT32_MAX), 4) << field(0, 2);
    file_.close();
  }

 private:
  static std::string field(std::uint64_t value, std::size_t width) {
    return {reinterpret_cast<const char*>(&value), width};
  }

  std::ofstream file_;
  std::string directory_;
  std::uint64_t count_ = 0;
};

std::string npy_header_for_bytes(std::uint64_t count) {
  const std::string text = "{'descr': '|u1', 'fortran_order': False, 'shape': (" + std::to_string(count) + ",), }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(text.size()) + '\0' + text;
}

std::string fixture(const std::string& name) { return PULLBACK_SOURCE_DIR "/tests/data/" + name; }

TEST(Npz, ReadsWhatNumPyWrote) {
  for (const char* name : {"plain.npz", "packed.npz"}) {
    const auto arrays = io::read_npz(fixture(name));
    EXPECT_TRUE(same_bits(arrays.at("weight"), reshape(floats({0, 0.25, 0.5, 0.75, 1, 1.25}), {2, 3})));
    EXPECT_TRUE(same_bits(arrays.at("half"), floats({1.5, -infinity})));
    EXPECT_TRUE(same_bits(arrays.at("count"), tensor({7}, {})));
    EXPECT_EQ(io::TensorFile(fixture(name), {.keep_half = true}).read("half").dtype(), f16);
  }
  EXPECT_EQ(io::TensorFile(fixture("packed.npz")).read("long").at({32'767}), 32'767 % 3);
}

TEST(Npz, ReadsNoTruncationOrDamageAsOtherNumbers) {
  const ScratchFolder folder;
  const std::string whole = contents_of(fixture("plain.npz"));
  const auto expected = io::read_npz(fixture("plain.npz"));
  const auto is_refused = [&](const std::string& bytes) {
    return error_from([&] {
             const auto arrays = io::read_npz(folder.write("a.npz", bytes));
             EXPECT_EQ(arrays.size(), expected.size());
             for (const auto& [name, value] : arrays)
               EXPECT_TRUE(expected.contains(name) && same_bits(value, expected.at(name)));
           }) != "no error";
  };
  for (std::size_t i = 0; i < whole.size(); ++i) {
    SCOPED_TRACE(i);
    EXPECT_TRUE(is_refused(whole.substr(0, i)) || i + 4 >= whole.size());  // It ends in four zeros.
    std::string damaged = whole;
    damaged[i] = static_cast<char>(damaged[i] ^ 4);
    is_refused(damaged);
  }
}

TEST(Npz, OpensBesideEntriesThatNoTensorCanHold) {
  const auto arrays = io::read_npz(fixture("mixed.npz"));
  EXPECT_EQ(arrays.size(), 1);
  EXPECT_TRUE(same_bits(arrays.at("x"), tensor({1.5, -2.0})));
  const io::TensorFile file(fixture("mixed.npz"));
  EXPECT_THAT(file.unreadable(),
              testing::ElementsAre(testing::Key("classes"), testing::Key("dates"), testing::Key("notes.txt"),
                                   testing::Key("objects"), testing::Key("records"), testing::Key("waves")));
  EXPECT_REFUSED(file.read("classes"), "mixed.npz: classes.npy: its elements are <U3");

  const auto sparse = io::read_npz(fixture("sparse.npz"));
  EXPECT_TRUE(same_bits({sparse.at("data"), sparse.at("indices"), sparse.at("indptr"), sparse.at("shape")},
                        {tensor({5.0, 7.0}), tensor({1, 2}), tensor({0, 1, 2}), tensor({2, 3})}));
}

TEST(Npz, ReadsWhatAnArchiverStreamed) {
  const ScratchFolder folder;
  io::write_npy(folder.path("x.npy"), floats({1, 2}));
  if (!has_shell || !folder.runs("cmake -E tar cf a.npz --format=zip x.npy"))
    GTEST_SKIP() << "It takes CMake to make the archive";
  EXPECT_TRUE(same_bits(io::read_npz(folder.path("a.npz")).at("x"), floats({1, 2})));
}

TEST(Npz, RefusesAnArchiveWithNoArrayToRead) {
  const ScratchFolder folder;
  const auto read = [&](const std::vector<std::string>& names) {
    ZipWriter zip(folder.path("a.npz"));
    for (const std::string& name : names) zip.add(name, npy_header_for_bytes(0));
    zip.finish();
    return io::read_npz(folder.path("a.npz"));
  };
  EXPECT_TRUE(read({}).empty());
  EXPECT_REFUSED(read({"table.csv"}), "table.csv: it is not a .npy file");
  EXPECT_REFUSED(read({"model/data.pkl", "model/data/0"}), "torch.save");
  EXPECT_REFUSED(read({"a.npy", "a.npy"}), "the same name");
}

TEST(Npz, OpensPastTwoAndEightGibibytes) {
  const ScratchFolder folder;
  for (const std::uint64_t huge : {std::uint64_t{2'200'000'000}, std::uint64_t{10'000'000'000}}) {
    ZipWriter zip(folder.path("a.npz"));
    zip.add("huge.npy", npy_header_for_bytes(huge), huge);
    zip.add("small.npy", npy_header_for_bytes(2) + "\3\4");
    zip.finish();
    const io::TensorFile file(folder.path("a.npz"));
    EXPECT_EQ(file.entries().at("huge").shape, Shape{huge});
    EXPECT_TRUE(same_bits(file.read("small"), tensor({3, 4})));
  }
}

TEST(Npz, OpensAsManyArraysAsSixteenBitsCanCountAndMore) {
  const ScratchFolder folder;
  for (const int count : {65'535, 65'537}) {
    ZipWriter zip(folder.path("a.npz"));
    for (int i = 0; i < count; ++i)
      zip.add(std::to_string(i) + ".npy", npy_header_for_bytes(1) + static_cast<char>(i % 100));
    zip.finish();
    const io::TensorFile file(folder.path("a.npz"));
    EXPECT_EQ(file.entries().size(), count);
    EXPECT_EQ(file.read("65534").item(), 34);
  }
}

TEST(Npz, RefusesAFileThatWasOverwrittenWhileOpen) {
  const ScratchFolder folder;
  const io::TensorFile file(folder.write("a.npz", contents_of(fixture("plain.npz"))));
  folder.write("a.npz", contents_of(fixture("packed.npz")));
  EXPECT_REFUSED(file.read("weight"), "overwritten");
}

}  // namespace
}  // namespace pullback::test
