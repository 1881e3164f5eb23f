// Runs parallel loops on the threads of the process's OpenMP library, where there is one.
//
// OpenMP threads spin after each parallel region, as the runtime's workers do after each job. When a program
// alternates between kernels and PyTorch operators, each set of threads would take cores from the other.
// PyTorch loads its OpenMP library globally, so the runtime finds that library by its symbols, and links to
// nothing. Only the holder of the lock in parallel.c may call these functions.

enum { OPENMP_SEARCH_INTERVAL_NS = 20000000 };

static struct {
  enum { OPENMP_NOT_FOUND, OPENMP_USABLE, OPENMP_UNUSABLE } state;
  int64_t next_search_ns, last_stall_ns, avoid_until_ns;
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

typedef struct {
  int threads;
  Status faults;
  int64_t working_ns;  // the time from the start of the caller's work to the end of the job
} Region;

static void openmp_thread_main(void *argument) {
  Region *region = argument;
  int thread = openmp.get_thread_num();
  if (thread == 0) {
    int64_t start = now_ns();
    work_on_job(&openmp_job, 0, region->threads);
    region->faults = finish_job(&openmp_job);
    region->working_ns = now_ns() - start;
  } else if (thread < region->threads) {
    move_off_core(atomic_load_explicit(&openmp_job.caller_core, memory_order_relaxed));
    work_on_job(&openmp_job, thread, region->threads);
  }
}

// An OpenMP region waits for every thread of its team, even for one that does no work. When other programs
// compete for the cores, that wait can take a whole time slice, which the runtime's own workers never cost.
// After two such stalls in a short time, OpenMP is avoided for long enough that stalls take a small share of
// the time. A single stall is ignored, because starting a team or returning to one can cause it.
enum { STALL_NS = 1000000, STALL_WINDOW_NS = 20000000, BACKOFF_PER_STALL = 32, MAX_BACKOFF_NS = 250000000 };

static void record_stall(int64_t start, int64_t end, int64_t waiting_ns) {
  if (start - openmp.last_stall_ns < STALL_WINDOW_NS)
    openmp.avoid_until_ns = end + min(BACKOFF_PER_STALL * waiting_ns, MAX_BACKOFF_NS);
  openmp.last_stall_ns = end;
}

static bool openmp_stalled_recently(void) { return now_ns() < openmp.avoid_until_ns; }

// The team has OpenMP's default size even if the loop needs fewer threads, because libgomp ends and restarts
// threads whenever the size changes. If the team is smaller than `threads`, its members steal the rest.
static Status run_on_openmp(const Loop *loop, int threads) {
  Region region = {.threads = threads};
  publish_job(&openmp_job, loop, threads);
  int64_t start = now_ns();
  openmp.parallel(openmp_thread_main, &region, 0, 0);
  int64_t end = now_ns(), waiting_ns = end - start - region.working_ns;
  if (waiting_ns > STALL_NS) record_stall(start, end, waiting_ns);
  return region.faults;
}
