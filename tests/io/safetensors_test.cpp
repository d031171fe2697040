#include <bit>

#include "io/safetensors.hpp"
#include "support/expectations.hpp"
#include "support/machine.hpp"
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

  static std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                           std::int64_t begin, std::int64_t end) {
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

TEST_F(SafetensorsFile, OpensBesideEntriesThatNoTensorCanHold) {
  const std::string path =
      folder.write("a.safetensors",
                   file_of('{' + entry("weight", "F8_E4M3", "[1,2]", 0, 2) + ',' + entry("packed", "F4", "[2]", 2, 3) +
                               ',' + entry("deep", "U8", "[1,1,1,1,1,1,1,1,1,1,1,1]", 3, 4) + ',' +
                               entry("hash", "U64", "[]", 4, 12) + ',' + entry("bias", "F32", "[1]", 12, 16) + '}',
                           "1234" + std::string(8, '\xFF') + "\0\0\xC0\xBF"s));
  const std::string index =
      folder.write("a.json", R"({"weight_map": {"weight": "a.safetensors", "packed": "a.safetensors",
      "deep": "a.safetensors", "hash": "a.safetensors", "bias": "a.safetensors"}})");
  for (const std::string& name : {path, index}) {
    const auto found = io::read_safetensors(name);
    EXPECT_EQ(found.size(), 1);
    EXPECT_TRUE(same_bits(found.at("bias"), floats({-1.5})));
    const io::TensorFile file(name);
    EXPECT_EQ(file.unreadable().size(), 3);
    EXPECT_REFUSED(file.read("weight"), "weight has a dtype that cannot be read: F8_E4M3");
    EXPECT_REFUSED(file.read("deep"), "axes");
    EXPECT_REFUSED(file.read("hash"), "too large for i64");
  }
  Rng rng{1};
  EXPECT_REFUSED(nn::Linear(2, 1, rng).load_state(io::TensorFile(path), {.partial = true}), "F8_E4M3");
}

TEST_F(SafetensorsFile, ReadsAFewBytesOfAHugeShard) {
  for (const std::int64_t huge : {10'000'000'000, 50'000'000'000}) {
    const std::string start = file_of('{' + entry("huge", "U8", '[' + std::to_string(huge) + ']', 0, huge) + ',' +
                                          entry("small", "U8", "[48]", huge, huge + 48) + '}',
                                      "");
    const std::string path = folder.write("shard.safetensors", start);
    std::filesystem::resize_file(path, start.size() + static_cast<std::uint64_t>(huge));  // A hole takes no space.
    std::ofstream(path, std::ios::app) << std::string(48, '\7');
    EXPECT_TRUE(same_bits(io::TensorFile(path).read("small"), full({48}, 7, i64)));
  }
}

TEST_F(SafetensorsFile, IsWrittenWithNoCopyOfTheTensors) {
  const Tensor matrix = reshape(arange(1'001'000, f32), {1000, 1001});
  const std::map<std::string, Tensor> tensors{{"a", matrix}, {"b", transpose(matrix)}, {"c", floats({1, 2})}};
  const std::string path = folder.path("a");
  std::size_t longest_copy = 0;
  const auto note = [&](std::string_view piece) {
    if (piece.data() != detail::node_of(matrix).elements<char>()) longest_copy = std::max(longest_copy, piece.size());
  };
  detail::stream_safetensors({"test", path}, {tensors}).write_to(note);
  EXPECT_LT(longest_copy, 1'000'000);
  EXPECT_LT(peak_bytes_of([&] { io::write_safetensors(path, tensors); }), 1'000'000);
  const auto found = io::read_safetensors(path);
  for (const auto& [name, value] : tensors) EXPECT_TRUE(same_bits(found.at(name), value));
}

TEST_F(SafetensorsFile, MayBeWrittenPastEightGibibytes) {
  const Tensor one = zeros({1 << 20});
  std::map<std::string, Tensor> tensors;
  for (int i = 0; i < 2100; ++i) tensors[std::to_string(i)] = one;
#ifdef _WIN32
  io::write_safetensors("NUL", tensors);
#else
  io::write_safetensors("/dev/null", tensors);
#endif
  std::uint64_t bytes = 0;
  const std::string path = "counted";
  detail::stream_safetensors({"test", path}, {tensors}).write_to([&](std::string_view piece) {
    bytes += piece.size();
  });
  EXPECT_EQ(bytes >> 22U, 2100);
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
