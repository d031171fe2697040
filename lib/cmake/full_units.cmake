# The units of the usual build, and how far each is optimised.
set_source_files_properties(kernels/eigen/small_matrices.cpp PROPERTIES PULLBACK_UNIT eigen)
file(GLOB special_sources kernels/special/*.cpp)
set_source_files_properties(${special_sources} PROPERTIES PULLBACK_UNIT special)
set_source_files_properties(kernels/eigen/sparse_factors.cpp kernels/sparse/sparse_system.cpp ops/sparse/sparse_matmul.cpp
  ops/sparse/sparse_pattern.cpp PROPERTIES PULLBACK_UNIT sparse)
# Little time is spent in these, so they join the units that are built for size.
set_source_files_properties(kernels/sparse/factor_cache.cpp ops/sparse/sparse_solve.cpp ops/sparse/sparse_tensor.cpp
  ops/pointwise/incomplete_and_bessel.cpp ops/pointwise/lowered_special.cpp ops/network/rotary.cpp io/sparse_npz.cpp
  io/event_file.cpp train/metrics.cpp train/history.cpp train/loss_curve.cpp train/progress.cpp PROPERTIES PULLBACK_UNIT inspect)
file(GLOB signal_sources ops/signals/*.cpp)
set_source_files_properties(${signal_sources} kernels/fourier/tables.cpp ops/network/volumes.cpp ops/network/warps.cpp
  ops/network/sampling.cpp PROPERTIES PULLBACK_UNIT solve)

pullback_object_library(pullback_objects ${sources})
pullback_compile_by_folder(pullback_objects
  "${hot};kernels|base;inspect|text|stablehlo;nn|optim|train;jit|program|backend|transform;solve|distributions" ${sources})
set(pullback_object_files $<TARGET_OBJECTS:pullback_objects> ${wide_call_files})

pullback_optimise(-Os ${pullback_unit_inspect} ${pullback_unit_solve})
pullback_optimise(-O2 ${pullback_unit_nn} ${pullback_unit_special} ${pullback_unit_sparse})
# Under a sanitizer, these take longer to optimise than the tests spend in them.
set_property(SOURCE ${pullback_unit_inspect} ${pullback_unit_solve} ${pullback_unit_nn} APPEND PROPERTY
  COMPILE_OPTIONS $<$<CONFIG:Sanitize>:-O0>)
