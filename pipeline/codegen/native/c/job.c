// A job is one execution of a parallel loop. Threads share it by work stealing, without locks.
//
// The loop's iterations are cut into one contiguous block for each thread; the caller is thread 0. A thread
// works through its own block from the front, so that it meets the same data in every call, and then steals
// from the back of the other blocks. Work is claimed only by a compare-and-swap on a block's range, and the
// job ends when all of its work is done, by whichever threads. A thread that is asleep or descheduled, and
// has claimed nothing, therefore delays nobody.

// The body of a parallel loop. `thread` selects that thread's private part of the workspace.
typedef Status (*Task)(void *context, int64_t iteration, int32_t thread);

typedef struct {
  Task task;
  void *context;
  int64_t iterations;
} Loop;

enum { MAX_THREADS = 1024, RANGE_BITS = 24 };

// Two cache lines, because processors prefetch lines in pairs.
#define OWN_CACHE_LINE _Alignas(128)

// The unclaimed chunks of a block. A chunk is one iteration, unless the loop has more than a range can count.
// The range also holds the job's thread count, so that a thread that is late from a wider job cannot join a
// narrower job, whose workspace has no part for that thread.
typedef union {
  struct {
    uint64_t begin : RANGE_BITS, end : RANGE_BITS, threads : 16;
  };
  uint64_t bits;
} Range;

typedef struct {
  // A thread reads these two fields only after a successful claim, which keeps the job from ending.
  OWN_CACHE_LINE Loop loop;
  int64_t chunk_size;

  _Atomic int64_t unfinished_chunks;
  _Atomic uint32_t faults;
  _Atomic int caller_core;
  struct {
    OWN_CACHE_LINE _Atomic uint64_t range;
  } blocks[MAX_THREADS];
} Job;

static Status run_iterations(const Loop *loop, int64_t begin, int64_t end, int thread) {
  Task task = loop->task;
  void *context = loop->context;
  Status faults = STATUS_OK;
  for (int64_t iteration = begin; iteration < end; iteration++) faults |= task(context, iteration, thread);
  return faults;
}

// Makes the loop available to threads 0 to `threads - 1`. The previous use of `job` must have ended.
static void publish_job(Job *job, const Loop *loop, int threads) {
  job->loop = *loop;
  job->chunk_size = (loop->iterations >> (RANGE_BITS - 1)) + 1;
  uint64_t chunks = ceil_div(loop->iterations, job->chunk_size);
  atomic_store_explicit(&job->unfinished_chunks, chunks, memory_order_relaxed);
  atomic_store_explicit(&job->faults, STATUS_OK, memory_order_relaxed);
  atomic_store_explicit(&job->caller_core, current_core(), memory_order_relaxed);
  uint64_t begin = 0;
  for (int thread = 0; thread < threads; thread++) {
    uint64_t end = chunks * (thread + 1) / threads;
    Range range = {.begin = begin, .end = end, .threads = threads};
    atomic_store_explicit(&job->blocks[thread].range, range.bits, memory_order_release);
    begin = end;
  }
}

static inline Range read_range(Job *job, int owner) {
  return (Range){.bits = atomic_load_explicit(&job->blocks[owner].range, memory_order_relaxed)};
}

static inline int64_t claimable_chunks(Range range, int thread) {
  return thread < range.threads ? range.end - range.begin : 0;
}

static void run_chunks(Job *job, int64_t first, int64_t count, int thread) {
  int64_t end = min((first + count) * job->chunk_size, job->loop.iterations);
  Status faults = run_iterations(&job->loop, first * job->chunk_size, end, thread);
  if (faults) atomic_fetch_or_explicit(&job->faults, faults, memory_order_relaxed);
}

// Runs chunks of the owner's block until none is left. Each claim takes an eighth of the remainder, so claims
// are few, and are small towards the end, where balance matters.
static void drain_block(Job *job, int owner, int thread) {
  int64_t finished = 0;
  for (;;) {
    Range range = read_range(job, owner), rest = range;
    int64_t available = claimable_chunks(range, thread);
    if (available == 0) break;
    int64_t count = ceil_div(available, 8), first;
    if (thread == owner) {
      first = range.begin;
      rest.begin += count;
    } else {
      rest.end -= count;
      first = rest.end;
    }
    if (atomic_compare_exchange_strong_explicit(&job->blocks[owner].range, &range.bits, rest.bits,
                                                memory_order_acquire, memory_order_relaxed)) {
      run_chunks(job, first, count, thread);
      finished += count;
    }
  }
  if (finished) atomic_fetch_sub_explicit(&job->unfinished_chunks, finished, memory_order_release);
}

// Drains the thread's own block, and then each of the other blocks.
static void work_on_job(Job *job, int thread, int threads) {
  int owner = thread;
  do {
    drain_block(job, owner, thread);
    owner = owner + 1 < threads ? owner + 1 : 0;
  } while (owner != thread);
}

// Waits for the chunks that other threads are still running, and returns the faults of the whole loop.
static Status finish_job(Job *job) {
  for (uint32_t spins = 1; atomic_load_explicit(&job->unfinished_chunks, memory_order_acquire); spins++)
    spin_once(spins);
  return atomic_load_explicit(&job->faults, memory_order_relaxed);
}
