#include "train/progress.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

/// What one epoch's progress writes to a stream whose other end is `reader`.
std::string progress_through(int reader, int writer) {
  std::FILE* stream = fdopen(writer, "w");
  detail::Progress(stream, 1, 1).show(Epoch{.number = 1, .loss = 0.5});
  std::fclose(stream);
  std::string text(1000, ' ');
  text.resize(static_cast<std::size_t>(read(reader, text.data(), text.size())));
  close(reader);
  return text;
}

TEST(Progress, IsABarOnATerminalAndPlainLinesElsewhere) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  EXPECT_EQ(progress_through(ends[0], ends[1]), "epoch 1/1  loss 0.5  0 s\n");
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  ASSERT_TRUE(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  EXPECT_THAT(progress_through(terminal, open(ptsname(terminal), O_WRONLY | O_NOCTTY)), testing::StartsWith("\r███"));
}

}  // namespace
}  // namespace pullback::test
