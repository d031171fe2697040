// SciPy's sparse matrices: an .npz with the name of the format, the shape, and that format's arrays.
#include <pullback/ops/pointwise.hpp>

#include "io/stored_tensors.hpp"
#include "ops/sparse/sparse_pattern.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

class SparseArchive {
 public:
  explicit SparseArchive(const FileContext& file)
      : file_(file), stored_(open_npz(std::make_shared<const ByteSource>(file))) {
    stored_.verify_unreadable();
  }

  SparseTensor read() const {
    const std::string format = read_format();
    const Shape shape = read_shape();
    const Tensor values = array("data");
    const SparseTensor matrix = assemble(format, values, shape);
    // Booleans at one place do not add up.
    return values.dtype() == boolean ? matrix.with_values(minimum(matrix.values(), 1)) : matrix;
  }

 private:
  Tensor array(const std::string& name) const {
    if (stored_.unreadable.contains(name)) throw Error(stored_.unreadable.at(name));
    if (!stored_.entries.contains(name)) file_.refuse("the sparse matrix lacks its array \"", name, "\"");
    return StoredTensors::read(stored_.entries.at(name), false);
  }

  std::string read_format() const {
    if (stored_.entries.contains("format")) file_.refuse("its array \"format\" holds numbers, and not a name");
    if (!stored_.unreadable.contains("format"))
      file_.refuse("it has no \"format\", so scipy.sparse.save_npz did not write it. For dense arrays, use read_npz");
    std::string format = stored_.read_word("format");
    if (format != "csr" && format != "csc" && format != "coo") {
      file_.refuse("its format is \"", shortened(format, 20), "\", and only csr, csc and coo are read. ",
                   "Save matrix.tocsr()");
    }
    return format;
  }

  Shape read_shape() const {
    const Tensor extents = array("shape");
    if (extents.dtype() != i64 || extents.rank() != 1) file_.refuse("its shape is not a list of integers");
    if (extents.size() != 2) file_.refuse("a sparse matrix has two axes, but this array has ", extents.size());
    return extents.to_vector<std::int64_t>();
  }

  SparseTensor assemble(const std::string& format, const Tensor& values, const Shape& shape) const {
    const std::string caller = sentence(file_.caller, ": ", file_.path);
    if (format != "coo") {
      const Compressed lines = format == "csr" ? Compressed::rows : Compressed::columns;
      const Tensor starts = array("indptr");
      return from_compressed(lines, starts, array("indices"), values, shape, caller);
    }
    if (!stored_.entries.contains("coords")) {
      const Tensor rows = array("row");
      return from_triplets(rows, array("col"), values, shape, caller);
    }
    const Tensor places = array("coords");
    if (places.rank() != 2 || places.shape()[0] != 2)
      file_.refuse("its coords must have two rows, but have the shape ", places.shape());
    return from_triplets(places[0], places[1], values, shape, caller);
  }

  FileContext file_;
  StoredTensors stored_;
};

}  // namespace

SparseTensor io::read_sparse_npz(const std::string& path) { return SparseArchive({"read_sparse_npz", path}).read(); }

}  // namespace pullback
