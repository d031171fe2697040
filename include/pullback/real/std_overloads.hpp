/// @file
/// @ingroup topic_scalar_types
/// Declares `std::max`, `std::min` and `std::clamp` for scalars of several types, as `a - b` and `T(0)` are.
///
/// A template sees only the overloads in `std` that were declared before it. So this includes nothing and defines
/// nothing, and can go ahead of any header.
#pragma once

/// @cond
#if defined(__cplusplus) && __cplusplus > 201703L  // A build may give its C files the same flags.
namespace pullback::real::for_std {

/// It has a `type` only for scalars, so no other call of these functions changes.
template <class... T>
struct Chosen {};

// They are not found by their arguments, so they never hide a user's own.
template <class A, class B>
inline typename Chosen<A, B>::type max(const A& a, const B& b);
template <class A, class B>
inline typename Chosen<A, B>::type min(const A& a, const B& b);
template <class A, class B, class C>
inline typename Chosen<A, B, C>::type clamp(const A& x, const B& low, const C& high);

}  // namespace pullback::real::for_std

namespace std {
// NOLINTNEXTLINE(misc-unused-using-decls)
using pullback::real::for_std::clamp, pullback::real::for_std::max, pullback::real::for_std::min;
}  // namespace std
#endif
/// @endcond
