// The services of Linux that the runtime uses. darwin.c defines the same functions for macOS.

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void advise_huge_pages(void *start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

typedef sem_t Semaphore;

static void semaphore_init(Semaphore *semaphore) { sem_init(semaphore, 0, 0); }
static void semaphore_post(Semaphore *semaphore) { sem_post(semaphore); }

static void semaphore_wait(Semaphore *semaphore) {
  while (sem_wait(semaphore) != 0) continue;  // interrupted by a signal
}

static int current_core(void) { return sched_getcpu(); }

// Moves this thread to another core if it is running on `core`.
//
// Linux often wakes a thread on the core of the thread that woke it, and takes milliseconds to separate the
// two. Forbidding that core for a moment moves the thread at once, and leaves it free to run anywhere later.
static void move_off_core(int core) {
  cpu_set_t allowed;
  if (core < 0 || core >= CPU_SETSIZE || current_core() != core) return;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  sched_setaffinity(0, sizeof others, &others);
  sched_setaffinity(0, sizeof allowed, &allowed);
}

// Before glibc 2.34, dlsym is in libdl. The weak reference keeps exported libraries from needing that
// library.
#pragma weak dlsym

// Returns a symbol of the program or of a library that was loaded globally, or NULL.
static void *find_global_symbol(const char *name) { return dlsym ? dlsym(RTLD_DEFAULT, name) : NULL; }

// Returns false only if this process is known to have called exec since it was forked. The fork may have come
// before the runtime was loaded, so the answer is read from the kernel's flags for the process (see proc(5)).
static bool may_be_forked_copy(void) {
  enum { FLAGS_FIELD = 9, PF_FORKNOEXEC = 0x40 };
  char text[256] = {0};
  int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return true;
  read(file, text, sizeof text - 1);
  close(file);
  const char *cursor = strrchr(text, ')');  // the end of field 2, the program's name, which may hold spaces
  for (int field = 2; cursor && field < FLAGS_FIELD; field++) cursor = strchr(cursor + 1, ' ');
  return !cursor || strtoul(cursor, NULL, 10) & PF_FORKNOEXEC;
}

// Writes the path of the file that is mapped at the address, or nothing if it is unknown. Unlike dladdr, this
// gives an absolute path, which still holds after the program has changed its directory.
static void find_mapped_file(const void *address, char *path, size_t bytes) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) return;
  char *line = NULL, *rest;
  for (size_t capacity = 0; getline(&line, &capacity, maps) > 0;) {
    uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);
    const char *file = strchr(line, '/');
    if (file && start <= (uintptr_t)address && (uintptr_t)address < end)
      snprintf(path, bytes, "%.*s", (int)strcspn(file, "\n"), file);
  }
  free(line);
  fclose(maps);
}
