// Where a writer's bytes go, and what it leaves behind.
#include <fcntl.h>
#include <grp.h>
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
    EXPECT_EQ(in_child([&] {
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
  EXPECT_TRUE(has_failed(as_a_user(locked)));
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
  for (const std::size_t length : {250U, 255U, 255U}) history.write_csv(folder.path(std::string(length, 'n')));
  EXPECT_EQ(files(), 5);
}

TEST_F(Writers, LeaveAnotherHardLinkAsItWas) {
  const std::string path = folder.write("run", "old");
  fs::create_hard_link(path, folder.path("backup"));
  const Tensor values = ones({1000});
  EXPECT_TRUE(was_killed(in_child([&] {
    limit_file_size(2000);
    Rng rng{1};
    const nn::Linear layer(40, 40, rng);
    save_checkpoint(path, {.model = &layer});
  })));
  EXPECT_EQ(contents_of(path), "old");
  io::write_npy(path, values);
  EXPECT_TRUE(same_bits(io::read_npy(path), values));
  EXPECT_EQ(contents_of(folder.path("backup")), "old");
}

TEST_F(Writers, ReplaceAnotherOwnersFileAndGiveNoOneNewRights) {
  if (geteuid() != 0) GTEST_SKIP() << "It takes root to make a file of another owner";
  const std::string path = folder.write("shared", "old");
  fs::permissions(path, fs::perms(0676));
  const auto as_a_user = [&](std::size_t most_bytes) {
    return in_child([&] {
      if (setgroups(0, nullptr) != 0 || setgid(65534) != 0 || setuid(65534) != 0) _exit(2);
      limit_file_size(most_bytes);
      history.write_csv(path);
    });
  };
  fs::permissions(folder.path(""), fs::perms(01777));  // Here only the owner may replace it.
  EXPECT_EQ(as_a_user(1000), 0);
  EXPECT_EQ(contents_of(path), history.csv());
  folder.write("shared", "old");
  fs::permissions(folder.path(""), fs::perms(0777));
  EXPECT_TRUE(was_killed(as_a_user(5)));
  EXPECT_EQ(contents_of(path), "old");
  EXPECT_EQ(as_a_user(1000), 0);
  EXPECT_EQ(contents_of(path), history.csv());
  EXPECT_EQ(fs::status(path).permissions(), fs::perms(0666));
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
    EXPECT_TRUE(was_killed(status));
  }
#ifdef __linux__  // Elsewhere a file has a name from its start.
  EXPECT_EQ(files(), 1);
#endif
  EXPECT_TRUE(same_bits(io::read_npy(folder.path("old")), values));
}

}  // namespace
}  // namespace pullback::test
