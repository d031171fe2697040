/// @file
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
  /// An undefined one, to assign a parameter to. Any other use of it throws.
  Parameter() = default;

  operator Tensor() const { return current(); }
  /// The same as the conversion.
  Tensor value() const { return current(); }
  bool defined() const { return member_.part() != nullptr; }
  Shape shape() const { return current().shape(); }
  DType dtype() const { return current().dtype(); }
  std::int64_t size() const { return current().size(); }
  std::string name() const { return current().name(); }
  Tensor operator[](Index index) const { return current()[index]; }
  Tensor operator[](const Tensor& picks) const { return current()[picks]; }

  /// Takes a new value of the same shape and dtype, without its graph.
  void assign(const Tensor& value) const;
  /// A separate parameter with the same value, name and frozen state.
  [[nodiscard]] Parameter clone() const;

  /// A frozen parameter gets no gradient and no update.
  void freeze() const { set_tracked(false); }
  void unfreeze() const { set_tracked(true); }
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
  [[nodiscard("name the guard, or it ends at once")]] NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool was_tracking_;
};

}  // namespace pullback
