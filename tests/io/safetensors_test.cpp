#include <bit>
#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

using namespace std::string_literals;

class SafetensorsFile : public testing::Test {
 protected:
  static std::string file_of(const std::string& header, const std::string& data) {
    const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
    return std::string(length.begin(), length.end()) + header + data;
  }

  static std::string entry(const std::string& name, const std::string& dtype, const std::string& shape, int begin,
                           int end) {
    return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":[)" +
           std::to_string(begin) + ',' + std::to_string(end) + "]}";
  }

  std::map<std::string, Tensor> read(const std::string& bytes) const {
    return io::read_safetensors(folder.write("a.safetensors", bytes));
  }

  ScratchFolder folder;
};

TEST_F(SafetensorsFile, WidensHalvesAndTakesMisalignedData) {
  const auto found = read(file_of(R"({"__metadata__":{"format":"pt"},)" + entry("b", "BF16", "[1]", 5, 7) + ',' +
                                      entry("f", "F32", "[]", 1, 5) + ',' + entry("i", "I8", "[1,1]", 0, 1) + ',' +
                                      entry("e", "F64", "[0,2]", 7, 7) + ',' + entry("h", "F16", "[1]", 7, 9) + "} ",
                                  "\xFE\0\0\xC0\xBF\x20\x40\0\x3C"s));
  EXPECT_TRUE(same_bits({found.at("b"), found.at("e"), found.at("f"), found.at("h"), found.at("i")},
                        {floats({2.5}), zeros({0, 2}, f64), full({}, -1.5), floats({1}), tensor({-2}, {1, 1})}));
}

TEST_F(SafetensorsFile, KeepsEveryNameAndSavesViewsInLogicalOrder) {
  const std::map<std::string, Tensor> tensors{{"a\"b\\\n", transpose(reshape(arange(6, f32), {2, 3}))},
                                              {"θ", broadcast_to(tensor({true}), {3})},
                                              {"", scalar(2)},
                                              {"none", arange(0)}};
  io::write_safetensors(folder.path("b"), tensors);
  const auto found = io::read_safetensors(folder.path("b"));
  ASSERT_EQ(found.size(), tensors.size());
  for (const auto& [name, value] : tensors) EXPECT_TRUE(same_bits(found.at(name), value));
  EXPECT_REFUSED(io::write_safetensors(folder.path("b"), {{"\xFF", scalar(1)}}), "valid UTF-8");
  EXPECT_REFUSED(io::write_safetensors(folder.path("b"), {{"__metadata__", scalar(1)}}), "not __metadata__");
  io::write_safetensors(folder.path("b"), {});
  EXPECT_TRUE(io::read_safetensors(folder.path("b")).empty());
}

TEST_F(SafetensorsFile, RefusesWithThePathAndTheCause) {
  const std::string a = entry("a", "U8", "[2]", 0, 2);
  EXPECT_REFUSED(read(file_of('{' + a + ',' + entry("b", "U8", "[2]", 1, 3) + '}', "123")),
                 "a.safetensors: the offsets do not tile the data: b starts at 1, not 2");
  EXPECT_REFUSED(read(file_of('{' + a + ',' + entry("b", "U8", "[1]", 3, 4) + '}', "1234")), "b starts at 3, not 2");
  EXPECT_REFUSED(read(file_of('{' + a + '}', "123")), "they cover 2 bytes, and there are 3");
  EXPECT_REFUSED(read(file_of('{' + a + ',' + a + '}', "12")), "the same name");
  EXPECT_REFUSED(read(file_of('{' + entry("a", "F32", "[1000000,1000000]", 0, 2) + '}', "12")),
                 "needs 4000000000000 bytes");
  EXPECT_REFUSED(read(file_of('{' + entry("a", "F8_E4M3", "[2]", 0, 2) + '}', "12")), "cannot be read: F8_E4M3");
  EXPECT_REFUSED(read(file_of('{' + entry("a", "U8", "[-2]", 0, 2) + '}', "12")), "\"shape\" of whole numbers");
  EXPECT_REFUSED(read(file_of(R"({"a":)" + std::string(100'000, '['), "")), "not a table of tensors");
  EXPECT_REFUSED(read(file_of("{\"a\"", "")), "not valid JSON");
  EXPECT_REFUSED(read("\x01\xE1\xF5\x05\0\0\0\0{}"s), "claims 100000001 bytes, and the limit is 100000000");
  const std::string whole = file_of('{' + a + '}', "12");
  for (std::size_t size = 0; size < whole.size(); ++size) EXPECT_REFUSED(read(whole.substr(0, size)), "truncated");
}

}  // namespace
}  // namespace pullback::test
