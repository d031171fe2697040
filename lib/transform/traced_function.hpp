// Traces a user's function into what will be a subprogram, and refuses what that could not repeat.
#pragma once

#include "autodiff/backward.hpp"
#include "program/subprogram.hpp"
#include "transform/repetition.hpp"

namespace pullback::detail {

class FunctionTrace {
 public:
  enum class Runs {
    many_times,  ///< The first stand-in is then the number of the turn. What no stand-in reaches is done once, now.
    once,        ///< There is no number of a turn. What no stand-in reaches is done now.
    perhaps,     ///< None of its work may be done now.
  };

  /// Ops go into the trace until `finish`.
  FunctionTrace(std::string_view caller, const Tensors& stand_ins, Runs runs);

  bool has_drawn() const { return repetition_->has_drawn(); }

  /// Leaves the generators as so many calls would.
  Program finish(const Tensors& outputs, std::int64_t calls);

 private:
  void check_pass(Node& root, Walk& walk, bool gives_constants) const;

  std::string_view caller_;
  Tensors stand_ins_;
  std::uint64_t first_identity_;  // Of any variable that the function makes.
  Tracer tracer_;
  std::optional<Repetition> repetition_;
  PassCheck check_;
};

}  // namespace pullback::detail
