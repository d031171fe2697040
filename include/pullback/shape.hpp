/// @file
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
  template <Integer T>
  constexpr Index(T number) : value(static_cast<std::int64_t>(number)) {
    // An unsigned count that wrapped below zero must not pass for a negative index.
    if (std::is_unsigned_v<T> && value < 0) value = INT64_MAX;
  }
  constexpr operator std::int64_t() const { return value; }
  std::int64_t value;
};

/// The extent of each axis of a tensor, outermost first. `{}` is the shape of a scalar.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<Index> extents) {
    for (const Index extent : extents) push_back(extent);
  }
  template <Integer T>
  Shape(const std::vector<T>& extents) {
    for (const Index extent : extents) push_back(extent);
  }

  /// The number of axes.
  std::size_t size() const { return rank_; }
  bool empty() const { return rank_ == 0; }

  /// The extent of an axis. A negative axis counts from the end. Throws if there is no such axis.
  std::int64_t operator[](Index axis) const { return extents_[position(axis)]; }
  void set(Index axis, std::int64_t extent) { extents_[position(axis)] = extent; }

  /// Adds an innermost axis. Throws past `max_rank`.
  void push_back(std::int64_t extent) {
    if (rank_ == max_rank) refuse_rank();
    extents_[rank_++] = extent;
  }

  const std::int64_t* begin() const { return extents_.data(); }
  const std::int64_t* end() const { return extents_.data() + rank_; }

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

/// Such as "[32, 13]".
std::string to_string(const Shape& shape);
/// Prints the extents in brackets, such as [2, 3].
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

/// One axis, or a brace list or vector of them. Negative axes count from the end.
class Axes {
 public:
  template <Integer T>
  Axes(T axis) : list_{axis} {}
  Axes(std::initializer_list<Index> axes) : list_(axes) {}
  template <Integer T>
  Axes(const std::vector<T>& axes) : list_(axes) {}

  std::size_t size() const { return list_.size(); }
  const std::int64_t* begin() const { return list_.begin(); }
  const std::int64_t* end() const { return list_.end(); }

 private:
  Shape list_;
};

/// Exactly `true` or `false`, so that `sum(t, 0, 1)` cannot pass for two axes.
struct Flag {
  template <std::same_as<bool> T>
  constexpr Flag(T flag) : value(flag) {}
  constexpr operator bool() const { return value; }
  bool value;
};

}  // namespace pullback
