/// @file
/// Which classes hold nothing but their elements, so that `jit` can see any change in them. Not for users.
#pragma once

#include <concepts>
#include <string_view>
#include <vector>

namespace pullback::detail {

/// Whether a class is declared in the standard library, Eigen or Boost.Container. One that derives from such a class
/// has all its members and traits, so only the name tells them apart without the header of every container.
template <class T>
constexpr bool is_from_known_library() {
  constexpr std::string_view signature = __PRETTY_FUNCTION__;
  constexpr std::string_view lead = "T = ";
  constexpr std::string_view name = signature.substr(signature.find(lead) + lead.size());
  return name.starts_with("std::") || name.starts_with("Eigen::") || name.starts_with("boost::container::");
}

/// A vector has no padding in which another member could lie.
template <class T>
concept AddsNothingToVector = std::derived_from<T, std::vector<typename T::value_type>> &&
                              sizeof(T) == sizeof(std::vector<typename T::value_type>);

/// Any other container may have a member that its elements do not show.
template <class T>
concept KnownContainer = std::is_array_v<T> || is_from_known_library<T>() || AddsNothingToVector<T>;

}  // namespace pullback::detail
