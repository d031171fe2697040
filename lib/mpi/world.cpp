#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <pullback/error.hpp>
#include <pullback/mpi.hpp>
#include <pullback/runtime.hpp>

#include "base/control_groups.hpp"

namespace pullback::mpi {
namespace {

/// MPI counts in int, so a long array goes in pieces.
template <class T, class Send>
void in_pieces(std::span<T> values, Send send) {
  constexpr std::size_t longest = std::size_t{1} << 30;
  for (std::size_t begin = 0; begin < values.size(); begin += longest)
    send(values.data() + begin, static_cast<int>(std::min(longest, values.size() - begin)));
}

/// The processors that any rank on this machine may use, and their quota, divided among those ranks.
int share_of_processors(MPI_Comm world) {
  MPI_Comm local = MPI_COMM_NULL;
  MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local);
  int ranks = 1;
  MPI_Comm_size(local, &ranks);
  std::array<cpu_set_t, 8> allowed{};  // 8,192 processors.
  sched_getaffinity(0, sizeof(allowed), allowed.data());
  MPI_Allreduce(MPI_IN_PLACE, allowed.data(), sizeof(allowed), MPI_BYTE, MPI_BOR, local);
  MPI_Comm_free(&local);
  const int processors = CPU_COUNT_S(sizeof(allowed), allowed.data());
  return std::min(processors, os::cpu_quota().value_or(processors)) / ranks;
}

}  // namespace

World::World() {
  int started = 0, finished = 0, provided = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finished);
  if (finished != 0)
    throw Error("mpi::World: MPI has finished, and cannot start again. Make one World for the whole program");
  started_mpi_ = started == 0;
  if (started_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm own = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &own);
  MPI_Comm_set_errhandler(own, MPI_ERRORS_ARE_FATAL);
  communicator_ = MPI_Comm_c2f(own);
  MPI_Comm_rank(own, &rank_);
  MPI_Comm_size(own, &size_);
  const int share = share_of_processors(own);
  if (std::getenv("PULLBACK_THREADS") == nullptr) set_threads(std::clamp(share, 1, threads()));
}

World::~World() {
  if (std::uncaught_exceptions() > exceptions_ && size_ > 1)
    abort("an exception left the scope of mpi::World. Catch it inside that scope to see it");
  int finished = 0;
  MPI_Finalized(&finished);
  if (finished != 0) return;
  if (count_leaving(true) != size_) abort("it has finished, but other ranks are waiting for it");
  MPI_Comm own = MPI_Comm_f2c(communicator_);
  MPI_Comm_free(&own);
  if (started_mpi_) MPI_Finalize();
}

int World::count_leaving(bool is_leaving) const {
  int count = is_leaving ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_Comm_f2c(communicator_));
  return count;
}

void World::meet() {
  if (count_leaving(false) != 0) throw Error("mpi::World: another rank has finished, and will not take part");
}

void World::sum(std::span<double> values) {
  in_pieces(values, [&](double* piece, int count) {
    MPI_Allreduce(MPI_IN_PLACE, piece, count, MPI_DOUBLE, MPI_SUM, MPI_Comm_f2c(communicator_));
  });
}

void World::broadcast(std::string& bytes) {
  std::uint64_t size = bytes.size();
  MPI_Bcast(&size, 1, MPI_UINT64_T, 0, MPI_Comm_f2c(communicator_));
  bytes.resize(size);
  in_pieces(std::span(bytes),
            [&](char* piece, int count) { MPI_Bcast(piece, count, MPI_BYTE, 0, MPI_Comm_f2c(communicator_)); });
}

void World::abort(const std::string& reason) {
  std::fprintf(stderr, "rank %d: %s\n", rank_, reason.c_str());
  std::fflush(nullptr);
  MPI_Abort(MPI_Comm_f2c(communicator_), 1);
  std::_Exit(1);
}

}  // namespace pullback::mpi
