// Where a writer's bytes go, and what it leaves behind.
#include <fcntl.h>
#include <sys/stat.h>

#include "support/child_process.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

namespace fs = std::filesystem;

class Writers : public testing::Test {
 protected:
  std::ptrdiff_t files() const { return std::distance(fs::directory_iterator(folder.path("")), {}); }

  ScratchFolder folder;
  const History history{.epochs = {{1, 0.5}}};
};

TEST_F(Writers, AddToAStreamThatGoesToALog) {
  for (const auto& [name, number, flags] :
       {std::tuple{"/dev/stdout", 1, O_APPEND}, {"/dev/stderr", 2, 0}, {"/dev/fd/20", 20, O_APPEND}}) {
    const std::string log = folder.write("log", "before\n");
    std::fflush(nullptr);
    EXPECT_EQ(in_child([&, name = name, number = number, flags = flags] {
                dup2(open(log.c_str(), O_WRONLY | flags), number);
                lseek(number, 0, SEEK_END);
                history.write_csv(name);
                if (write(number, "after\n", 6) != 6) throw Error("short");
              }),
              0);
    EXPECT_EQ(contents_of(log), "before\n" + history.csv() + "after\n") << name;
  }
}

TEST_F(Writers, RespectPermissionsAsAStreamDoes) {
  const std::string locked = folder.write("locked", "old"),
                    open = folder.write("open", "old, and longer than what is written over it");
  fs::permissions(locked, fs::perms(0444));
  fs::permissions(open, fs::perms(0666));
  const auto as_a_user = [&](const std::string& path) {
    return in_child([&] {
      if (geteuid() == 0 && setuid(65534) != 0) _exit(2);
      history.write_csv(path);
    });
  };
  fs::permissions(folder.path(""), fs::perms(0777));
  EXPECT_EQ(WEXITSTATUS(as_a_user(locked)), 1);
  EXPECT_EQ(contents_of(locked), "old");
  fs::permissions(folder.path(""), fs::perms(0555));
  EXPECT_EQ(as_a_user(open), 0);
  fs::permissions(folder.path(""), fs::perms(0700));
  EXPECT_EQ(contents_of(open), history.csv());
}

TEST_F(Writers, KeepLinksModesAndLongNames) {
  fs::create_symlink("target", folder.path("link"));
  fs::create_symlink("link", folder.path("second"));
  for (int round = 0; round < 2; ++round) history.write_csv(folder.path("second"));
  EXPECT_TRUE(fs::is_symlink(folder.path("link")) && fs::is_symlink(folder.path("second")));
  EXPECT_EQ(contents_of(folder.path("target")), history.csv());
  fs::permissions(folder.path("target"), fs::perms(0640));
  history.write_svg(folder.path("target"));
  EXPECT_EQ(fs::status(folder.path("target")).permissions(), fs::perms(0640));
  fs::create_hard_link(folder.path("target"), folder.path("hard"));
  history.write_csv(folder.path("hard"));
  EXPECT_EQ(contents_of(folder.path("target")), history.csv());
  for (const std::size_t length : {250U, 255U, 255U}) history.write_csv(folder.path(std::string(length, 'n')));
  EXPECT_EQ(files(), 6);
}

TEST_F(Writers, ClearAwayWhatAKillLeftJustBeforeItsRename) {
  io::write_npy(folder.path("first"), ones({3}));
  std::filesystem::copy(folder.path("first"), folder.path(".pullback-" + std::to_string(geteuid()) + ".tmp"));
  io::write_npy(folder.path("second"), ones({3}));
  EXPECT_EQ(files(), 2);
}

TEST_F(Writers, LeaveNothingBehindWhenKilled) {
  const Tensor values = ones({1000});
  io::write_npy(folder.path("old"), values);
  for (std::size_t written = 0; written < 3000; written += 100) {
    const int status = in_child([&] {
      limit_file_size(written);
      io::write_safetensors(folder.path(written % 200 == 0 ? "old" : "new"), {{"x", values}});
    });
    EXPECT_TRUE(WIFSIGNALED(status));
  }
  EXPECT_EQ(files(), 1);
  EXPECT_TRUE(same_bits(io::read_npy(folder.path("old")), values));
}

}  // namespace
}  // namespace pullback::test
