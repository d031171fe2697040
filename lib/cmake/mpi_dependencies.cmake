set(MPI_CXX_SKIP_MPICXX ON)
pullback_find_package(MPI COMPONENTS CXX)
