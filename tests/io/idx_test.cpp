#include <zlib.h>

#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

using namespace std::string_literals;

const std::string idx_bytes = "\0\0\x08\x02\0\0\0\x02\0\0\0\x03\x01\x02\x03\x04\x05\xFF"s;

/// Returns the path.
std::string gzipped_idx(const ScratchFolder& folder) {
  gzFile file = gzopen(folder.path("a.gz").c_str(), "wb");
  gzwrite(file, idx_bytes.data(), static_cast<unsigned>(idx_bytes.size()));
  gzclose(file);
  return folder.path("a.gz");
}

TEST(Idx, ReadsPlainAndGzippedFiles) {
  const ScratchFolder folder;
  const Tensor expected = tensor({1, 2, 3, 4, 5, 255}, {2, 3});
  EXPECT_TRUE(same_bits(io::read_idx(folder.write("a", idx_bytes)), expected));
  EXPECT_TRUE(same_bits(io::read_idx(gzipped_idx(folder), f32), expected.to(f32)));
  EXPECT_TRUE(near(io::read_idx(folder.write("b", "\0\0\x0D\x01\0\0\0\x01\xBF\xC0\0\0"s)), {-1.5}));
  EXPECT_TRUE(near(io::read_idx(folder.write("c", "\0\0\x0B\x01\0\0\0\x01\xFF\xFE"s)), {-2}));
}

TEST(Idx, RefusesEveryTruncationAndAnyExcess) {
  const ScratchFolder folder;
  for (const std::string& whole : {idx_bytes, contents_of(gzipped_idx(folder))}) {
    for (std::size_t size = 0; size < whole.size(); ++size) {
      EXPECT_REFUSED(io::read_idx(folder.write("cut", whole.substr(0, size))), "truncated") << size;
    }
  }
  EXPECT_REFUSED(io::read_idx(folder.write("long", idx_bytes + "x")), "more data than the shape [2, 3]");
  EXPECT_REFUSED(io::read_idx(folder.write("huge", "\0\0\x08\x02\0\xFF\xFF\xFF\0\xFF\xFF\xFF"s)), "limit of 8 GiB");
  EXPECT_REFUSED(io::read_idx(folder.write("text", "a,b,c")), "not an IDX file");
}

}  // namespace
}  // namespace pullback::test
