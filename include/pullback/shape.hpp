/// @file
/// @ingroup topic_tensor
/// Shapes, and lists of axes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <pullback/dtype.hpp>
#include <string>
#include <vector>

namespace pullback {

/// The most axes that a tensor may have.
inline constexpr std::size_t max_rank = 8;

/// An integer of any type but `bool`, so that a brace list may mix `int` and `std::size_t`.
struct Index {
  /// Converts from any integer. An unsigned value that is too large becomes `INT64_MAX`, and never negative.
  template <Integer T>
  constexpr Index(T number) : value(static_cast<std::int64_t>(number)) {
    // An unsigned count that wrapped below zero must not pass for a negative index.
    if (std::is_unsigned_v<T> && value < 0) value = INT64_MAX;
  }
  /// Converts to a plain integer.
  constexpr operator std::int64_t() const { return value; }
  std::int64_t value;  ///< The integer that it holds.
};

/// The extent of each axis of a tensor, outermost first. `{}` is the shape of a scalar.
class Shape {
 public:
  /// The shape of a scalar, which has no axes.
  Shape() = default;
  /// From extents in braces, such as `{32, 13}`. Throws if there are more than `max_rank`.
  Shape(std::initializer_list<Index> extents) {
    for (const Index extent : extents) push_back(extent);
  }
  /// From a vector of extents. Throws if there are more than `max_rank`.
  template <Integer T>
  Shape(const std::vector<T>& extents) {
    for (const Index extent : extents) push_back(extent);
  }

  /// The number of axes.
  std::size_t size() const { return rank_; }
  /// Whether it has no axes, as the shape of a scalar does.
  bool empty() const { return rank_ == 0; }

  /// The extent of an axis. A negative axis counts from the end. Throws if there is no such axis.
  std::int64_t operator[](Index axis) const { return extents_[position(axis)]; }
  /// Changes the extent of an axis. A negative axis counts from the end. Throws if there is no such axis.
  void set(Index axis, std::int64_t extent) { extents_[position(axis)] = extent; }

  /// Adds an innermost axis. Throws past `max_rank`.
  void push_back(std::int64_t extent) {
    if (rank_ == max_rank) refuse_rank();
    extents_[rank_++] = extent;
  }

  /// Points to the outermost extent, so that a shape can be used as a range.
  const std::int64_t* begin() const { return extents_.data(); }
  /// Points past the innermost extent.
  const std::int64_t* end() const { return extents_.data() + rank_; }

  /// Whether both have the same number of axes and the same extents.
  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (std::size_t axis = 0; axis < a.rank_; ++axis) {
      if (a.extents_[axis] != b.extents_[axis]) return false;
    }
    return true;
  }

 private:
  std::size_t position(std::int64_t axis) const {
    const auto found = static_cast<std::size_t>(axis < 0 ? axis + static_cast<std::int64_t>(rank_) : axis);
    if (found >= rank_) refuse_axis(axis);
    return found;
  }
  [[noreturn]] void refuse_axis(std::int64_t axis) const;
  [[noreturn]] void refuse_rank() const;

  std::size_t rank_ = 0;
  std::array<std::int64_t, max_rank> extents_{};
};

/// The extents in brackets, such as "[32, 13]".
std::string to_string(const Shape& shape);
/// Prints the extents in brackets, such as [2, 3].
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

/// One axis, or a brace list or vector of them. Negative axes count from the end.
class Axes {
 public:
  /// A single axis.
  template <Integer T>
  Axes(T axis) : list_{axis} {}
  /// The axes in braces, such as `{0, -1}`. Throws if there are more than `max_rank`.
  Axes(std::initializer_list<Index> axes) : list_(axes) {}
  /// The axes in a vector. Throws if there are more than `max_rank`.
  template <Integer T>
  Axes(const std::vector<T>& axes) : list_(axes) {}

  /// The number of axes that are listed.
  std::size_t size() const { return list_.size(); }
  /// Points to the first axis, as it was given, so that the list can be used as a range.
  const std::int64_t* begin() const { return list_.begin(); }
  /// Points past the last axis.
  const std::int64_t* end() const { return list_.end(); }

 private:
  Shape list_;
};

/// Exactly `true` or `false`, so that `sum(t, 0, 1)` cannot pass for two axes.
struct Flag {
  /// Converts from a `bool`, and from no other type.
  template <std::same_as<bool> T>
  constexpr Flag(T flag) : value(flag) {}
  /// Converts to a plain `bool`.
  constexpr operator bool() const { return value; }
  bool value;  ///< The `bool` that it holds.
};

}  // namespace pullback
