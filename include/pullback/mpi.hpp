/// @file
/// @ingroup topic_mpi
/// Training under `mpirun`. Link to `pullback::mpi`.
#pragma once

#include <exception>
#include <pullback/team.hpp>

namespace pullback::mpi {

/// All the processes of the job. Make one at the top of `main`, and pass it to `fit` as `.team`.
///
/// It starts and finishes MPI, unless the program already has. Ranks on one machine share its cores, unless
/// `PULLBACK_THREADS` is set. If an exception destroys it, it ends the job.
class World final : public Team {
 public:
  /// Joins the job, and starts MPI if the program has not. Throws if MPI has already finished.
  World();
  ~World() override;

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void meet() override;
  void sum(std::span<double> values) override;
  void broadcast(std::string& bytes) override;
  [[noreturn]] void abort(const std::string& reason) override;

 private:
  int count_leaving(bool is_leaving) const;

  int rank_ = 0;
  int size_ = 1;
  int communicator_ = 0;  // As a Fortran handle, so that this header needs no MPI.
  bool started_mpi_ = false;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace pullback::mpi
