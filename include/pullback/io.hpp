/// @file
/// @ingroup topic_files
/// Reading and writing data files. Every error names the path and the cause.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <pullback/tensor.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace pullback::detail {
struct StoredTensors;
}  // namespace pullback::detail

namespace pullback::io {

/// Numbers in named columns. A name is matched exactly if it can be, else without regard to case.
struct Table {
  std::vector<std::string> columns;  ///< The columns' names, which are "0", "1" and so on if the file has no header.
  Tensor values;                     ///< The numbers, as f64 [rows, columns].
  /// For each column of labels, the text that each class number stands for: numbers by value, then the rest.
  std::map<std::string, std::vector<std::string>> classes{};

  /// One column, as f64 [rows].
  Tensor column(std::string_view name) const;
  /// The named columns, in the order given.
  Table select(const std::vector<std::string>& names) const;
  /// All but the named columns.
  Table without(const std::vector<std::string>& names) const;
};

/// Options of `read_csv`. What is left unset is worked out from the file, or is an error if it cannot be.
struct CsvOptions {
  std::vector<std::string> columns{};  ///< Read only these, in this order. The others may hold anything.
  std::vector<std::string> labels{};   ///< Columns of text to read as class numbers.
  /// Columns of labels whose classes are known, such as the training table's `classes`. Any other label is an error.
  std::map<std::string, std::vector<std::string>> classes{};
  std::optional<double> missing{};     ///< What an empty cell, or one such as NA or nan, becomes.
  std::optional<double> unreadable{};  ///< What any other cell that is not a number becomes.
  std::optional<bool> header{};        ///< Whether the first row holds names.
  std::optional<char> separator{};     ///< ' ' means any run of spaces and tabs.
  std::optional<char> decimal{};       ///< '.' or ','. The other may then group thousands.
  std::size_t skip_lines = 0;          ///< Lines to pass over before anything else.
  /// Whether a row of nothing but separators holds missing values, as from pandas, or is blank, as from a spreadsheet.
  /// It is taken as blank, unless `missing` is set: then one amid the data is an error until this is set too.
  std::optional<bool> keep_empty_rows{};
};

/// Reads a table of numbers as spreadsheets, pandas, R and NumPy write it, plain or gzipped. A cell that is not a
/// number is an error with its line and column. A file may hold 8 GiB, and a cell 1 MiB.
Table read_csv(const std::string& path, const CsvOptions& options = {});

/// Reads an IDX file, the format of MNIST, plain or gzipped. Integers are read as i64 unless `dtype` is given.
/// A file may unpack to 8 GiB.
Tensor read_idx(const std::string& path, std::optional<DType> dtype = {});

/// Options of the readers of tensors.
struct ReadOptions {
  bool keep_half = false;  ///< Read bf16 and f16 as they are, and not as f32.
};

/// Reads NumPy's .npy, versions 1 to 3, in either byte order and either memory order. Integers become i64 and f16
/// becomes f32. Objects, text, complex numbers and records are refused.
Tensor read_npy(const std::string& path, const ReadOptions& options = {});
/// Reads the arrays of `numpy.savez` or `savez_compressed`, each as `read_npy` would. An entry that no tensor
/// can hold, such as text, is left out, and `TensorFile::unreadable` says why. Throws if that leaves nothing.
std::map<std::string, Tensor> read_npz(const std::string& path, const ReadOptions& options = {});

/// Writes NumPy's .npy, version 1. Like every writer here, it replaces a plain file only once the new one is whole.
void write_npy(const std::string& path, const Tensor& tensor);

/// Reads the tensors of a safetensors file, by name. Integers become i64, and f16 and bf16 become f32. The header may
/// hold 100,000,000 bytes. An entry that no tensor can hold, such as one of 8-bit floats, is left out, and
/// `TensorFile::unreadable` says why. Throws if that leaves nothing. A path that ends in ".json" is the index of a
/// sharded model, whose files lie beside it.
std::map<std::string, Tensor> read_safetensors(const std::string& path, const ReadOptions& options = {});
/// Writes a safetensors file with each tensor in its own dtype, without a copy of it in memory.
void write_safetensors(const std::string& path, const std::map<std::string, Tensor>& tensors,
                       const std::map<std::string, std::string>& metadata = {});

/// An open safetensors file, index of shards, or .npz. Only its headers are read until a tensor is asked for.
/// `Module::load_state` takes one, and then needs no second copy of the weights. If the file is overwritten while it is
/// open, reading throws.
class TensorFile {
 public:
  /// The shape and dtype of a tensor that `read` would give.
  struct Entry {
    Shape shape;  ///< The tensor's shape.
    DType dtype;  ///< The dtype that it is read as, which may be wider than the file's.
  };

  /// Opens the file and reads its headers. Its contents tell the format. Throws if it is missing or damaged.
  explicit TensorFile(const std::string& path, const ReadOptions& options = {});

  /// The tensors that can be read, by name.
  const std::map<std::string, Entry>& entries() const { return entries_; }
  /// The entries that no tensor can hold, such as text or 8-bit floats, each with the error that `read` gives for it.
  const std::map<std::string, std::string>& unreadable() const;
  /// The pairs of strings that a safetensors file stores beside its tensors. An .npz has none.
  const std::map<std::string, std::string>& metadata() const;
  /// Reads one tensor from the file. Throws if there is no tensor of that name, or it is unreadable.
  Tensor read(const std::string& name) const;

 private:
  friend struct detail::StoredTensors;

  std::string path_;
  ReadOptions options_;
  std::shared_ptr<const detail::StoredTensors> stored_;
  std::map<std::string, Entry> entries_;
};

}  // namespace pullback::io
