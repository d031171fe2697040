// The files are from tests/data/make_sparse_npz.py.
#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

std::string scipy_file(const std::string& name) { return PULLBACK_SOURCE_DIR "/tests/data/sparse/" + name + ".npz"; }

testing::AssertionResult holds_scipys_matrix(const SparseTensor& a) {
  if (a.shape() != Shape{3, 4}) return testing::AssertionFailure() << "the shape is " << a.shape();
  return same_bits({a.row_starts(), a.columns(), a.values().to(f64)},
                   {tensor({0, 2, 2, 4}), tensor({1, 3, 0, 2}), tensor({5.0, 1.0, 2.0, 7.0})});
}

TEST(SparseNpz, ReadsEachOfScipysLayouts) {
  for (const char* name : {"csr_untidy", "csc_f32_int64_plain", "coo_integers", "coo_coords", "csr_unicode"})
    EXPECT_TRUE(holds_scipys_matrix(io::read_sparse_npz(scipy_file(name)))) << name;
  EXPECT_EQ(io::read_sparse_npz(scipy_file("csc_f32_int64_plain")).values().dtype(), f32);
  EXPECT_TRUE(near(io::read_sparse_npz(scipy_file("booleans")).to_dense(), {0, 1}));
}

TEST(SparseNpz, NamesWhatItCannotRead) {
  EXPECT_REFUSED(io::read_sparse_npz(scipy_file("dia")), "dia.npz: its format is \"dia\"");
  EXPECT_REFUSED(io::read_sparse_npz(scipy_file("complex")), "data.npy: its elements are <c16");
  EXPECT_REFUSED(io::read_sparse_npz(scipy_file("vector")), "two axes, but this array has 1");
  EXPECT_REFUSED(io::read_sparse_npz(scipy_file("no_indptr")), "lacks its array \"indptr\"");
  EXPECT_REFUSED(io::read_sparse_npz(scipy_file("too_narrow")), "too_narrow.npz: entry 0 is in column 3");
  EXPECT_REFUSED(io::read_sparse_npz(scipy_file("too_tall")), "4 rows need 5 starts, but there are 4");
  EXPECT_REFUSED(io::read_sparse_npz(scipy_file("../plain")), "For dense arrays, use read_npz");
}

TEST(SparseNpz, NeverMisreadsADamagedFile) {
  const ScratchFolder folder;
  const std::string whole = contents_of(scipy_file("csc_f32_int64_plain"));
  EXPECT_REFUSED(io::read_sparse_npz(folder.write("a.npz", whole.substr(0, whole.size() / 2))), "a.npz");
  std::size_t refusals = 0;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string bytes = whole;
    bytes[at] = static_cast<char>(bytes[at] ^ 1);
    const std::string error =
        error_from([&] { EXPECT_TRUE(holds_scipys_matrix(io::read_sparse_npz(folder.write("a.npz", bytes)))) << at; });
    refusals += error == "no error" ? 0 : 1;
  }
  EXPECT_GT(refusals, whole.size() / 2);
}

}  // namespace
}  // namespace pullback::test
