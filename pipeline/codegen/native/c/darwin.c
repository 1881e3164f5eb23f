// The services of macOS that the runtime uses. linux.c explains the functions that do nothing here, where a
// program has no control over cores or page sizes.

#include <dispatch/dispatch.h>
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

static int64_t now_ns(void) { return clock_gettime_nsec_np(CLOCK_UPTIME_RAW); }

static void advise_huge_pages(void *start, size_t bytes) {}

typedef dispatch_semaphore_t Semaphore;

static void semaphore_init(Semaphore *semaphore) { *semaphore = dispatch_semaphore_create(0); }
static void semaphore_post(Semaphore *semaphore) { dispatch_semaphore_signal(*semaphore); }

static void semaphore_wait(Semaphore *semaphore) {
  dispatch_semaphore_wait(*semaphore, DISPATCH_TIME_FOREVER);
}

static int current_core(void) { return -1; }
static void move_off_core(int core) {}

// These two answers keep kernels on the runtime's own threads. OpenMP's threads are used only on Linux.
static void *find_global_symbol(const char *name) { return NULL; }
static bool may_be_forked_copy(void) { return true; }

static void find_mapped_file(const void *address, char *path, size_t bytes) {
  Dl_info found;
  if (dladdr(address, &found)) snprintf(path, bytes, "%s", found.dli_fname);
}
