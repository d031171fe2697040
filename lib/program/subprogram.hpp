// A program that an op holds: the body of a loop, a branch, or a derivative rule.
//
// It is a pure function of its arguments, and has nodes of its own. Whatever the user's function captured has become an
// argument, so the op that holds it sees those tensors as inputs, and gradients reach them. Only C++ numbers are part
// of it. Equal subprograms are one object, which is how a plan is found again for a body that is traced on every call.
#pragma once

#include "program/program_cache.hpp"
#include "program/tracer.hpp"

namespace pullback::detail {

using SubprogramPtr = std::shared_ptr<const Subprogram>;

class Subprogram : public std::enable_shared_from_this<Subprogram> {
 public:
  /// What a back end keeps with it between runs.
  struct Attachment {
    virtual ~Attachment() = default;
  };

  /// The part of `traced` that its outputs and checks need. Its arguments are those of the trace from
  /// `first_argument` on, and then `captured`. Any other leaf becomes a constant.
  static SubprogramPtr of(const Program& traced, std::span<const Tensor> captured, Program::Id first_argument = 0);

  /// Use `of`.
  explicit Subprogram(const Program& pruned);
  ~Subprogram() { delete attachment.load(); }

  const Program& program() const { return program_; }
  std::size_t argument_count() const { return program_.argument_count; }
  std::size_t output_count() const { return program_.outputs.size(); }
  const Node& argument(std::size_t i) const { return program_.node(i); }
  const Node& output(std::size_t i) const { return program_.node(program_.outputs[i]); }
  std::size_t bytes() const;

  const std::uint64_t serial = new_serial();
  double arithmetic = 0;  ///< Of one run.
  bool may_throw = false;
  bool has_users_rule = false;  ///< See `Op::has_users_rule`.

  mutable std::atomic<Attachment*> attachment{nullptr};
  mutable std::atomic<std::int64_t> runs{0};

 private:
  Program program_;
};

/// Adds to `captured` the tensors from outside that the outputs and checks of a trace need, if they are not there yet.
void gather_captured(const Program& traced, Tensors& captured);

/// A tensor with no elements that stands for any of this type. A float one is tracked.
Tensor stand_in_of(const Shape& shape, DType dtype, Traits traits = 0);
/// A stand-in with the type, layout and chosen traits of a node.
Tensor stand_in_like(const Node& node);
/// A stand-in for each argument.
Tensors stand_ins_for(const Subprogram& subprogram);

/// Traces the library's own code, which uses nothing but `stand_ins` and constants, apart from any trace under way.
SubprogramPtr trace_subprogram(const Tensors& stand_ins, const std::function<Tensors()>& function);

/// What `make` derives from `source`. The key must hold all else that it depends on.
template <class Make>
auto derived_from(const Subprogram& source, CacheKey key, const Make& make) {
  key.add(source.serial);
  using Shared = decltype(cached(key, make));
  return source.has_users_rule ? Shared(make()) : cached(key, make);
}

enum class Dependence { any, differentiable };

/// For each value, whether it depends on an argument that is marked.
Flags values_reached(const Subprogram& subprogram, const Flags& arguments, Dependence dependence);
/// For each output, whether it depends on an argument that is marked.
Flags outputs_reached(const Subprogram& subprogram, const Flags& arguments, Dependence dependence);

}  // namespace pullback::detail
