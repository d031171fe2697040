#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

using namespace std::string_literals;

class Npy : public testing::Test {
 protected:
  static std::string file_of(const std::string& descr, const std::string& shape, const std::string& data,
                             bool fortran = false, char version = 1) {
    const std::string header =
        "{'descr': " + descr + ", 'fortran_order': " + (fortran ? "True" : "False") + ", 'shape': " + shape + ", }\n";
    return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) + std::string(version == 1 ? 1 : 3, '\0') +
           header + data;
  }

  Tensor read(const std::string& bytes) const { return io::read_npy(folder.write("a.npy", bytes)); }

  ScratchFolder folder;
};

TEST_F(Npy, ReadsEachVersionOrderAndType) {
  for (const char version : {'\1', '\2', '\3'}) {
    EXPECT_TRUE(same_bits(read(file_of("'|u1'", "(2, 3)", "\1\2\3\4\5\xFF", true, version)),
                          tensor({1, 3, 5, 2, 4, 255}, {2, 3})));
  }
  EXPECT_TRUE(same_bits(read(file_of("'>f4'", "(1,)", "\xBF\xC0\0\0"s)), floats({-1.5})));
  EXPECT_TRUE(same_bits(read(file_of("'>i2'", "()", "\xFF\xFE")), tensor({-2}, {})));
  EXPECT_TRUE(same_bits(read(file_of("'<u4'", "(1L,)", "\0\0\0\x80"s)), tensor({std::int64_t{1} << 31})));
  EXPECT_TRUE(same_bits(read(file_of("'|b1'", "(2,)", "\0\7"s)), tensor({false, true})));
  EXPECT_TRUE(same_bits(read(file_of("'<f8'", "(0, 3)", "")), zeros({0, 3}, f64)));
  EXPECT_TRUE(same_bits(read(file_of("'<f2'", "(5,)", "\0\xBE\1\0\xFF\x7B\0\xFC\0\x7E"s)),
                        floats({-1.5, 0x1p-24, 65504, -infinity, not_a_number})));
}

TEST_F(Npy, WritesViewsInLogicalOrderAsNumPyWould) {
  io::write_npy(folder.path("b.npy"), transpose(tensor({true, true, false, false}, {2, 2})));
  const std::string header = "{'descr': '|b1', 'fortran_order': False, 'shape': (2, 2), }";
  EXPECT_EQ(contents_of(folder.path("b.npy")),
            "\x93NUMPY\1\0\x76\0"s + header + std::string(117 - header.size(), ' ') + "\n\1\0\1\0"s);
  for (const Tensor& x : {broadcast_to(floats({1, 2}), {3, 2}), scalar(3), arange(0), slice(arange(9), 0, 1, 9, 3)}) {
    io::write_npy(folder.path("b.npy"), x);
    EXPECT_TRUE(same_bits(io::read_npy(folder.path("b.npy")), x));
  }
}

TEST_F(Npy, RefusesWithThePathAndTheCause) {
  EXPECT_REFUSED(read(file_of("'|O'", "(1,)", "x")), "a.npy: it holds Python objects");
  EXPECT_REFUSED(read(file_of("'<c8'", "(1,)", "12345678")), "its elements are <c8");
  EXPECT_REFUSED(read(file_of("[('a', '<f4')]", "(1,)", "1234")), "records");
  EXPECT_REFUSED(read(file_of("'<u8'", "(1,)", std::string(8, '\xFF'))), "too large for i64");
  EXPECT_REFUSED(read(file_of("'<f4'", "(1000000, 1000000)", "1234")), "needs 4000000000000 bytes but has 4");
  EXPECT_REFUSED(read(file_of("'<f4'", "(4294967296, 4294967296)", "")), "overflows");
  EXPECT_REFUSED(read(file_of("'<f4'", "(1,)", "12345")), "needs 4 bytes but has 5");
  EXPECT_REFUSED(read("PK\3\4"), ".npz");
  EXPECT_REFUSED(read("a,b\n1,2\n"), "not a .npy file");
  const std::string whole = file_of("'<f4'", "(2,)", "12345678");
  for (std::size_t size = 0; size < whole.size(); ++size) EXPECT_REFUSED(read(whole.substr(0, size)), "truncated");
}

}  // namespace
}  // namespace pullback::test
