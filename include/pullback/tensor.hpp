/// @file
/// @ingroup topic_tensor
/// The tensor: an array whose values never change, and its place in the graph.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <pullback/dtype.hpp>
#include <pullback/error.hpp>
#include <pullback/shape.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pullback {

class Gradients;
struct BackwardOptions;

namespace detail {
struct Node;
struct Access;
void retain(Node* node) noexcept;
void release(Node* node) noexcept;
[[noreturn]] void refuse_narrowing(std::int64_t value);
}  // namespace detail

/// An array of up to `max_rank` axes. Copies are cheap and share their values, which never change.
/// Any number of threads may read one tensor at once. Its ops, such as `+`, `sum` and `matmul`, are free functions.
class Tensor {
 public:
  /// An undefined tensor, to assign to. Any other use of it throws.
  Tensor() = default;
  Tensor(const Tensor& other) noexcept : node_(other.node_) {
    if (node_ != nullptr) detail::retain(node_);
  }
  Tensor(Tensor&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  /// Rebinds a variable. A temporary, such as a slice, cannot be assigned to.
  // Not one operator that takes a value: in a template, Clang 16 never destroys that argument of `tensor = {}`.
  Tensor& operator=(const Tensor& other) & noexcept {
    if (this == &other) return *this;
    Tensor copy(other);
    std::swap(node_, copy.node_);
    return *this;
  }
  Tensor& operator=(Tensor&& other) & noexcept {
    Tensor taken(std::move(other));
    std::swap(node_, taken.node_);
    return *this;
  }
  ~Tensor() {
    if (node_ != nullptr) detail::release(node_);
  }

  /// Whether it is a tensor at all. It is false for `Tensor()`, which stands for an argument that is left out.
  bool defined() const { return node_ != nullptr; }
  /// The extent of each axis.
  Shape shape() const;
  /// The type of the elements.
  DType dtype() const;
  /// The number of axes.
  std::int64_t rank() const;
  /// The number of elements.
  std::int64_t size() const;
  /// Whether it depends on a parameter or variable, and so can be differentiated.
  bool tracked() const;
  /// The name that errors, pictures and equations show. It is empty unless the tensor was named.
  std::string name() const;

  /// The only element. Throws if there are more or fewer.
  double item() const;
  /// One element, by an index for each axis. Negative indices count from the end.
  double at(const Shape& index) const;

  /// One index of the first axis, without that axis. A negative one counts from the end.
  Tensor operator[](Index index) const;
  /// The rows that i64 indices name, as `take` gives them. Or those where a boolean mask of the first axes is true.
  Tensor operator[](const Tensor& picks) const;

  /// Copies the elements, in row-major order, to a span of the same size. Converts as `to` does.
  template <Element T, std::size_t extent>
  void copy_to(std::span<T, extent> out) const {
    if constexpr (Integer<T> && !std::same_as<T, std::int64_t>) {
      std::vector<std::int64_t> wide(out.size());
      copy_to(std::span(wide));
      for (std::size_t i = 0; i < wide.size(); ++i) {
        out[i] = static_cast<T>(wide[i]);
        if (static_cast<std::int64_t>(out[i]) != wide[i] || (std::is_unsigned_v<T> && wide[i] < 0)) {
          detail::refuse_narrowing(wide[i]);
        }
      }
    } else {
      copy_as(dtype_of<T>, out.data(), out.size());
    }
  }

  /// The elements in row-major order. Converts as `to` does.
  template <Element T>
  std::vector<T> to_vector() const {
    if constexpr (std::same_as<T, bool>) {
      const std::vector<std::int64_t> flags = to(boolean).to_vector<std::int64_t>();
      return std::vector<bool>(flags.begin(), flags.end());
    } else {
      std::vector<T> values(static_cast<std::size_t>(size()));
      copy_to(std::span(values));
      return values;
    }
  }

  /// Converts the elements to `dtype`. Floats become integers by truncation, and throw if they are NaN or out of range.
  /// The result is never weak.
  Tensor to(DType dtype) const;
  /// The same values, cut off from the graph.
  [[nodiscard]] Tensor detach() const;
  /// The same values under a name, which errors, pictures and equations show. Use the result in place of this tensor.
  [[nodiscard]] Tensor named(std::string_view name) const;

  /// The gradient of this one-element tensor for each parameter and variable that it depends on.
  /// Frees the values that the graph saved, so a second call throws unless the first had `keep_graph`.
  [[nodiscard]] Gradients backward() const;
  /// The gradients of this one-element tensor, for only the parameters in `options.wrt` if that is not empty. Frees the
  /// values that the graph saved, unless `options.keep_graph` is set.
  [[nodiscard]] Gradients backward(const BackwardOptions& options) const;

 private:
  friend struct detail::Access;
  explicit Tensor(detail::Node* node) : node_(node) {}
  void copy_as(DType dtype, void* out, std::size_t count) const;

  detail::Node* node_ = nullptr;
};

/// Prints aligned rows, then the dtype and shape. Long axes are cut short. Follows the stream's precision.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace pullback
