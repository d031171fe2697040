/// @file
/// @ingroup topic_mpi
/// Processes that train together. `mpi::World` is one such team.
#pragma once

#include <span>
#include <string>

namespace pullback {

/// A group of processes that train together. Derive from it to use a transport of your own. Every member must make the
/// same calls in the same order.
class Team {
 public:
  Team() = default;
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  virtual ~Team() = default;

  /// This member's number, from 0 to `size()` − 1.
  virtual int rank() const = 0;
  /// The number of members.
  virtual int size() const = 0;

  /// Waits for all to come. Throws if one has left instead.
  virtual void meet() = 0;
  /// Replaces each value with its sum over the members, which has the same bits for all.
  virtual void sum(std::span<double> values) = 0;
  /// Gives everyone the bytes of rank 0.
  virtual void broadcast(std::string& bytes) = 0;
  /// Prints `reason`, and ends every member.
  [[noreturn]] virtual void abort(const std::string& reason) = 0;
};

}  // namespace pullback
