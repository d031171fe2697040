/// @file
/// @ingroup topic_gradients
/// What derivatives are taken with respect to, and the switch that turns tracking off.
#pragma once

#include <pullback/detail/member.hpp>
#include <pullback/tensor.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace pullback {

/// A float tensor that can be given new values. Copies of a parameter are the same parameter.
///
/// It converts to a `Tensor`: a differentiable snapshot, which later assignments do not change. So keep the `Parameter`
/// and convert it in each step. Training through a snapshot that is out of date throws.
/// Threads may read one parameter at once, but not while another assigns to it.
class Parameter {
 public:
  /// An undefined parameter, to assign to. Any other use of it throws.
  Parameter() = default;

  /// A differentiable snapshot of the current value, which later assignments do not change.
  operator Tensor() const { return current(); }
  /// A differentiable snapshot of the current value, as the conversion to `Tensor` gives it.
  Tensor value() const { return current(); }
  /// Whether it is a parameter at all. It is false for `Parameter()`, such as the bias of a layer that has none.
  bool defined() const { return member_.part() != nullptr; }
  /// The extent of each axis.
  Shape shape() const { return current().shape(); }
  /// The type of the elements, which is a float.
  DType dtype() const { return current().dtype(); }
  /// The number of elements.
  std::int64_t size() const { return current().size(); }
  /// The name that errors, pictures and equations show. It is empty if none was given.
  std::string name() const { return current().name(); }
  /// One index of the first axis of the current value, without that axis. A negative one counts from the end.
  Tensor operator[](Index index) const { return current()[index]; }
  /// The rows of the current value that i64 indices name, or those where a boolean mask of the first axes is true.
  Tensor operator[](const Tensor& picks) const { return current()[picks]; }

  /// Takes a new value of the same shape and dtype, without its graph.
  void assign(const Tensor& value) const;
  /// A separate parameter with the same value, name and frozen state.
  [[nodiscard]] Parameter clone() const;

  /// Freezes the parameter, so that it gets no gradient and no update.
  void freeze() const { set_tracked(false); }
  /// Lets the parameter get gradients and updates again.
  void unfreeze() const { set_tracked(true); }
  /// Whether it is frozen, and so gets no gradient and no update.
  bool frozen() const { return !current().tracked(); }

  /// Whether both are the same parameter. (`==` compares their elements.)
  bool is(const Parameter& other) const { return member_.part() == other.member_.part(); }

 private:
  friend struct detail::Access;
  friend class Operand;

  const Tensor& current() const {
    if (!defined()) refuse_undefined();
    const auto& cell = static_cast<const detail::Cell&>(*member_.part());
    return cell.may_have_substitute() ? cell.substitute_or_value() : cell.value;
  }
  [[noreturn]] static void refuse_undefined();
  void set_tracked(bool tracked) const;

  detail::Member member_;
};

/// A list of parameters, as a module gives them and an optimizer takes them.
using Parameters = std::vector<Parameter>;

/// A new parameter that starts at `value`, which must be a float tensor.
[[nodiscard]] Parameter parameter(const Tensor& value, std::string_view name = "");

/// A tracked copy of a float tensor, for derivatives with respect to an input. It has no history of its own.
Tensor variable(const Tensor& value, std::string_view name = "");

/// While one of these lives, ops on this thread build no graph: `NoGrad guard;`
class [[nodiscard("name the guard, or it ends at once")]] NoGrad {
 public:
  /// Turns tracking off on this thread until the guard is destroyed. Guards may nest.
  [[nodiscard("name the guard, or it ends at once")]] NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool was_tracking_;
};

}  // namespace pullback
