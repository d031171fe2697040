/// @file
/// What lets a module ask its C++ members what they hold now. Not for users.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <pullback/tensor.hpp>

namespace pullback::detail {

/// A number above 0 that has not been given out before.
std::uint64_t new_serial();

/// What a parameter, buffer, generator, module or activation is a handle to.
struct Part {
  Part() = default;
  Part(const Part& /*other*/) {}
  Part& operator=(const Part&) = delete;
  virtual ~Part() = default;

  /// An equal one that shares nothing which can change.
  virtual std::shared_ptr<Part> duplicate() const = 0;

  std::uint64_t serial = new_serial();  ///< Unlike its address, this is never used again.
};

/// The value of a parameter or buffer.
struct Cell final : Part {
  std::shared_ptr<Part> duplicate() const override;

  /// Whether a functional call on some thread has put another tensor in the place of `value`.
  bool may_have_substitute() const { return substitutes.count.load(std::memory_order_relaxed) > 0; }
  const Tensor& substitute_or_value() const;

  /// A copy starts at 0.
  struct Counter {
    Counter() = default;
    Counter(const Counter& /*other*/) {}
    mutable std::atomic<std::uint32_t> count{0};
  };

  Tensor value;
  Counter substitutes;
  bool is_in_module = false;
  std::uint64_t noted_by = 0;  ///< The last transaction that noted its value.
};

class Place;

/// A handle to a part. One that a module's `add_...` returned has a place in that module, and so have its copies. The
/// oldest of them owns the place, so assigning to a module's member changes the module, and assigning to a copy
/// of the member does not.
class Member {
 public:
  Member() = default;
  explicit Member(std::shared_ptr<Part> part) : part_(std::move(part)) {}
  Member(const Member& other);
  Member& operator=(const Member& other);
  Member& operator=(Member&& other) noexcept;
  ~Member() {
    if (link_ != nullptr) leave();
  }

  /// Takes `other`'s place as a copy would, but holds a part of its own.
  Member(const Member& other, std::shared_ptr<Part> part);
  /// Takes `other`'s place as an assignment would. `is_temporary` says whether `other` is about to go.
  void follow(const Member& other, bool is_temporary);

  const std::shared_ptr<Part>& part() const { return part_; }

 private:
  friend class Place;
  struct Link;

  void leave() const noexcept;

  std::shared_ptr<Part> part_;
  mutable Link* link_ = nullptr;
};

/// While `copy` runs, each handle that is copied on this thread gets a duplicate of its part, one for all that share
/// it.
void with_parts_duplicated(const std::function<void()>& copy);

}  // namespace pullback::detail
