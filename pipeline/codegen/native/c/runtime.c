// The native runtime of CPU kernels. It is compiled once in a process that builds kernels, and is linked into
// every exported library. Run `make native` after changing any file in this folder.
//
// The runtime is one translation unit, so that only the few symbols without `static` are visible outside it.
// Each file below uses only the files above it.

#define _GNU_SOURCE

#include "kernel.h"  // the description of a kernel, which the compiler emits

#ifdef __APPLE__
#include "darwin.c"  // clocks, semaphores and cores
#else
#include "linux.c"
#endif
#include "processor.c"  // spin waits, and tests for instruction-set extensions

#include "job.c"       // one parallel loop, shared among threads by work stealing
#include "workers.c"   // the runtime's own threads
#include "openmp.c"    // the threads of the process's OpenMP library
#include "parallel.c"  // tw_parallel, which generated code calls for each parallel loop

#include "sizes.c"   // reads run-time sizes from shapes
#include "memory.c"  // workspaces and packed constants
#include "weights.c"  // the file that holds a network's weights
#include "plan.c"    // runs the kernels of a network
#include "run.c"     // runs, binds and times a kernel on checked arguments
#include "check.c"   // checks tensors against a kernel's parameters
#include "entry.c"   // the entry points for C programs
#include "python.c"  // the entry points for Python
