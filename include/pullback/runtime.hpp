/// @file
/// @ingroup topic_compile
/// Threads, SIMD and memory.
#pragma once

#include <string_view>

namespace pullback {

/// Sets how many threads the library uses, from 1 to 1024. Results have the same bits for any count.
/// The default is the environment variable `PULLBACK_THREADS`, or else every core that the process may use, within
/// its CPU quota. A process that was forked after the library used threads has one. If limits on threads or address
/// space leave room for fewer, the first large op finds that, and `threads` then gives the smaller count.
void set_threads(int count);

/// How many threads the library uses.
int threads();

/// The instruction set that the kernels run on, such as "AVX2".
std::string_view simd_target();

/// Gives back to the system the memory that freed tensors left for reuse.
void release_cached_memory();

}  // namespace pullback
