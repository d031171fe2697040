// The parts of `grad` that the function transforms share.
#pragma once

#include <functional>
#include <vector>

#include "autodiff/walk.hpp"

namespace pullback::detail {

/// Throws unless it is tracked.
Node& tracked_root(const Tensor& y, std::string_view caller);
Node& tracked_target(const Tensor& x, std::string_view caller);

/// Runs a walk from `y` to `targets`, and gives the derivative by each. `seed` may be undefined.
std::vector<Tensor> derivatives_by(Walk& walk, const Tensor& y, Inputs targets, const Tensor& seed, bool keep_graph);

/// While it lives, it is shown each pass that a user starts, and throws if a transform would make that silently wrong.
class PassCheck {
 public:
  /// `gives_constants` is true for `backward()`, whose gradients hold no graph.
  using Check = std::function<void(Node& root, Walk& walk, bool gives_constants)>;

  explicit PassCheck(Check check)
      : check_(std::move(check)), outer_(modes.pass_check), guard_(modes.pass_check, this) {}

  static void run_all(Node& root, Walk& walk, bool gives_constants) {
    for (const PassCheck* each = modes.pass_check; each != nullptr; each = each->outer_)
      each->check_(root, walk, gives_constants);
  }

 private:
  Check check_;
  const PassCheck* outer_;
  ModeGuard<const PassCheck*> guard_;
};

inline bool depends_on(Node& root, Inputs targets) { return !targets.empty() && !Walk(root, targets).steps().empty(); }

/// A tracked copy of a tensor, with a node of its own. A derivative by it counts no other use of the tensor, which
/// keeps the levels of nested derivatives apart. Once it ends, the copy is tracked only if the tensor is.
class Point {
 public:
  explicit Point(const Tensor& x);
  Point(const Point&) = delete;
  Point& operator=(const Point&) = delete;
  ~Point() { node_of(copy_).tracked = follows_another_; }

  const Tensor& operator*() const { return copy_; }

  /// Whether the tensor that it copies is tracked.
  bool follows_another() const { return follows_another_; }

 private:
  Tensor copy_;
  bool follows_another_;
};

/// Whether any of `results` depends on something tracked, besides `points`, which follow no other.
bool has_other_source(Inputs results, Inputs points);

}  // namespace pullback::detail
