// Runs parallel loops on the threads of the process's OpenMP library, where there is one.
//
// OpenMP threads spin after each parallel region, as the runtime's workers do after each job. When a program
// alternates between kernels and PyTorch operators, each set of threads would take cores from the other.
// PyTorch loads its OpenMP library globally, so the runtime finds that library by its symbols, and links to
// nothing. Only the holder of the lock in parallel.c may call these functions.

enum { OPENMP_SEARCH_INTERVAL_NS = 20000000 };

static struct {
  enum { OPENMP_NOT_FOUND, OPENMP_USABLE, OPENMP_UNUSABLE } state;
  int64_t next_search_ns;
  void (*parallel)(void (*body)(void *), void *argument, unsigned threads, unsigned flags);
  int (*get_max_threads)(void);
  int (*get_thread_num)(void);
  int (*in_parallel)(void);
} openmp;

static Job openmp_job;  // apart from worker_job, because both sets of threads use the same thread numbers

// In a forked child, libgomp waits for ever for the parent's threads, which do not exist there.
static void forget_openmp(void) { openmp.state = OPENMP_UNUSABLE; }

// The library may be loaded at any time, so the search is repeated. A failed search costs about as much as a
// small kernel, so it is never done between calls that closely follow each other.
static void search_for_openmp(void) {
  if (workers_are_spinning()) return;
  int64_t now = now_ns();
  if (now < openmp.next_search_ns) return;
  openmp.next_search_ns = now + OPENMP_SEARCH_INTERVAL_NS;
  openmp.parallel = find_global_symbol("GOMP_parallel");
  if (!openmp.parallel) return;
  openmp.get_max_threads = find_global_symbol("omp_get_max_threads");
  openmp.get_thread_num = find_global_symbol("omp_get_thread_num");
  openmp.in_parallel = find_global_symbol("omp_in_parallel");
  bool complete = openmp.get_max_threads && openmp.get_thread_num && openmp.in_parallel;
  openmp.state = complete && !may_be_forked_copy() ? OPENMP_USABLE : OPENMP_UNUSABLE;
}

static bool openmp_is_usable(void) {
  if (openmp.state == OPENMP_NOT_FOUND) search_for_openmp();
  return openmp.state == OPENMP_USABLE;
}

static void openmp_thread_main(void *thread_count) {
  int thread = openmp.get_thread_num(), threads = (intptr_t)thread_count;
  if (thread >= threads) return;
  if (thread > 0) move_off_core(atomic_load_explicit(&openmp_job.caller_core, memory_order_relaxed));
  work_on_job(&openmp_job, thread, threads);
}

// The team has OpenMP's default size even if the loop needs fewer threads, because libgomp ends and restarts
// threads whenever the size changes. If the team turns out smaller than `threads`, its members steal the
// rest.
static Status run_on_openmp(const Loop *loop, int threads) {
  publish_job(&openmp_job, loop, threads);
  openmp.parallel(openmp_thread_main, (void *)(intptr_t)threads, 0, 0);
  return finish_job(&openmp_job);
}
