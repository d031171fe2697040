// The axes of an exported function's inputs whose extents may vary, and numbers that follow them.
#pragma once

#include <optional>
#include <pullback/onnx.hpp>

#include "io/file.hpp"

namespace pullback::detail {

/// A size for each free axis.
using AxisSizes = std::vector<std::int64_t>;

struct FreeAxis {
  struct Place {
    std::size_t input;
    std::int64_t axis;
  };

  std::string name;
  std::vector<Place> places;
  std::int64_t example_size;
};

class FreeAxes {
 public:
  /// Throws if the options do not fit the examples.
  FreeAxes(const FileContext& file, const std::vector<Tensor>& examples, const onnx::Options& options);

  std::size_t count() const { return axes_.size(); }
  const FreeAxis& operator[](std::size_t i) const { return axes_[i]; }
  /// Whether the user named them. Otherwise there is at most the batch.
  bool are_named() const { return are_named_; }

  /// For errors: what a number follows, and where a function was tried.
  std::string subject() const { return are_named_ ? "a free axis" : "the batch"; }
  std::string text_of(const AxisSizes& sizes) const;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    file_.refuse(parts..., are_named_ ? ", so these axes cannot all be free"
                                      : ", so the batch size cannot vary. Pass {.fixed_batch = true}");
  }

 private:
  void add(const std::string& name, FreeAxis::Place place, const std::vector<Tensor>& examples);
  void add_named(const std::vector<Tensor>& examples, const onnx::Options& options);
  void add_batch(const std::vector<Tensor>& examples, const onnx::Options& options);

  const FileContext& file_;
  bool are_named_;
  std::vector<FreeAxis> axes_;
};

/// A sum of whole multiples of products of different sizes. Bit i of a term's number says whether it has size i.
struct SizeFormula {
  double at(const AxisSizes& sizes) const;

  std::vector<double> terms;
};

/// The one that gives `values` at the corners of a box, which are numbered as terms are. None if its multiples would
/// not be whole.
std::optional<SizeFormula> formula_through(std::span<const double> values, const AxisSizes& low, const AxisSizes& high);

}  // namespace pullback::detail
