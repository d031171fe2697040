// What must hold of files on every system. This needs only lib/base, so a brief check of another system can run it.
#include "base/files.hpp"

#include <gtest/gtest.h>

#include <cerrno>
#include <pullback/error.hpp>

#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

class SystemFiles : public testing::Test {
 protected:
  static void write(const std::string& path, const std::string& bytes) {
    os::write_whole(path, {bytes.size(), [&](const os::ByteSink& sink) { sink(bytes); }});
  }

  static std::string read(const os::Descriptor& file, std::uint64_t offset = 0) {
    std::string bytes(1000, ' ');
    bytes.resize(static_cast<std::size_t>(std::max<std::int64_t>(os::read_at(file, offset, bytes.data(), 1000), 0)));
    return bytes;
  }

  std::ptrdiff_t files() const { return std::distance(std::filesystem::directory_iterator(folder.path("")), {}); }

  ScratchFolder folder;
  const std::string path = folder.path("file");
};

TEST_F(SystemFiles, KeepEveryByte) {
  std::string bytes = "\r\n";
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  write(path, bytes);
  EXPECT_EQ(contents_of(path), bytes);
  const os::Descriptor file = os::open_to_read(path);
  std::string found(300, ' ');
  EXPECT_EQ(os::read_next(file, found.data(), found.size()), 258);
  EXPECT_EQ(found.substr(0, 258), bytes);
  EXPECT_EQ(os::read_next(file, found.data(), found.size()), 0);
  EXPECT_EQ(read(file, 100), bytes.substr(100));

  std::FILE* const stream = os::create_stream(folder.path("stream"));
  ASSERT_NE(stream, nullptr);
  std::fwrite(bytes.data(), 1, bytes.size(), stream);
  std::fclose(stream);
  EXPECT_EQ(contents_of(folder.path("stream")), bytes);
  EXPECT_EQ(os::create_stream(folder.path("stream")), nullptr);
}

TEST_F(SystemFiles, HaveNamesInAnyScript) {
  write(folder.path("重み θ 😀"), "weights");
  EXPECT_EQ(std::filesystem::directory_iterator(folder.path(""))->path().filename().u16string(), u"重み θ 😀");
  EXPECT_EQ(read(os::open_to_read(folder.path("重み θ 😀"))), "weights");
#ifdef _WIN32
  EXPECT_THROW(write(folder.path("caf\xE9"), "weights"), Error);
#endif
}

TEST_F(SystemFiles, MayHaveLongPaths) {
  const std::string deep = folder.path(std::string(200, 'a'));
  ASSERT_TRUE(std::filesystem::create_directory(os::native_path(deep)));
  const std::string name = deep + '/' + std::string(200, 'b');
  for (const char* const text : {"first", "second"}) write(name, text);
  EXPECT_EQ(read(os::open_to_read(name)), "second");
  EXPECT_TRUE(std::filesystem::remove(os::native_path(name)));
}

TEST_F(SystemFiles, AreNotReadFromTheStartAtOffsetsPastFourGibibytes) {
  write(path, "start");
  char byte = 0;
  EXPECT_EQ(os::read_at(os::open_to_read(path), (std::uint64_t{1} << 32) + 1, &byte, 1), 0);
}

TEST_F(SystemFiles, StayWholeForAReaderWhenTheyAreReplaced) {
  write(path, "old");
  {
    const os::Descriptor reader = os::open_to_read(path);
    write(path, "newer");
    write(path, "newest");
    EXPECT_EQ(read(reader), "old");
    EXPECT_EQ(contents_of(path), "newest");
    EXPECT_FALSE(os::has_name(reader, path));
    EXPECT_TRUE(os::has_name(os::open_to_read(path), path));
  }
  EXPECT_EQ(files(), 1);
}

TEST_F(SystemFiles, StayAsTheyWereIfAWriteFails) {
  write(path, "old");
  const auto half = [](const os::ByteSink& sink) {
    sink("half");
    throw Error("stopped");
  };
  EXPECT_THROW(os::write_whole(path, {8, half}), Error);
  EXPECT_THROW(os::write_whole(folder.path("new"), {8, half}), Error);
  EXPECT_EQ(contents_of(path), "old");
  EXPECT_EQ(files(), 1);
}

TEST_F(SystemFiles, MayBeWrittenTwoAtOnceInOneFolder) {
  const auto with_another = [&](const os::ByteSink& sink) {
    sink("outer");
    write(folder.path("other"), "inner");
  };
  os::write_whole(path, {5, with_another});
  EXPECT_EQ(contents_of(path), "outer");
  EXPECT_EQ(contents_of(folder.path("other")), "inner");
  EXPECT_EQ(files(), 2);
}

TEST_F(SystemFiles, SayWhyTheyCannotBeOpened) {
  EXPECT_FALSE(os::open_to_read(path).is_open());
  EXPECT_EQ(errno, ENOENT);
  os::check_writable(path);
  EXPECT_EQ(files(), 0);
  try {
    os::check_writable(folder.path("absent/file"));
    FAIL();
  } catch (const os::WriteFailure& failure) {
    EXPECT_EQ(failure.action, "create");
    EXPECT_EQ(failure.reason, std::errc::no_such_file_or_directory);
  }
  EXPECT_THROW(write(folder.path(""), "bytes"), os::WriteFailure);
}

TEST_F(SystemFiles, GetTheTimeOfTheFileClock) {
  write(path, "four");
  const os::FileStatus status = os::status_of(os::open_to_read(path)).value();
  EXPECT_EQ(status.size, 4U);
  EXPECT_LT(std::chrono::abs(status.changed - os::file_clock()), std::chrono::minutes(10));
  EXPECT_LT(std::chrono::abs(status.modified - std::chrono::system_clock::now().time_since_epoch()),
            std::chrono::minutes(10));
}

}  // namespace
}  // namespace pullback::test
