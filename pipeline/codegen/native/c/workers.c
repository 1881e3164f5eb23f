// The runtime's own worker threads. A worker is started when a loop first needs it, spins for a short time
// after each job, and then sleeps. Only the holder of the lock in parallel.c may start, wake or stop workers.

#include <pthread.h>

enum { WORKER_SPIN_NS = 300000, WORKER_STACK_BYTES = 8 << 20 };

typedef struct {
  OWN_CACHE_LINE _Atomic bool asleep;  // whoever clears this flag posts the semaphore, exactly once
  Semaphore semaphore;
  pthread_t handle;
} Worker;

static Job worker_job;
static Worker workers[MAX_THREADS];  // by thread number; thread 0 is the caller and has no worker
static int worker_count;
static OWN_CACHE_LINE _Atomic bool stopping;

// Workers do not sleep between the kernels of a network, unless loops have moved to OpenMP's threads.
static OWN_CACHE_LINE _Atomic int running_plans;
static _Atomic bool workers_ran_last_loop;

static bool is_kept_awake(void) {
  return atomic_load_explicit(&running_plans, memory_order_relaxed) > 0 &&
         atomic_load_explicit(&workers_ran_last_loop, memory_order_relaxed);
}

static bool is_stopping(void) { return atomic_load_explicit(&stopping, memory_order_relaxed); }

static bool is_asleep(int thread) {
  return atomic_load_explicit(&workers[thread].asleep, memory_order_relaxed);
}

static void wake_worker(int thread) {
  if (is_asleep(thread) && atomic_exchange_explicit(&workers[thread].asleep, false, memory_order_relaxed))
    semaphore_post(&workers[thread].semaphore);
}

// No wake-up can be lost. A worker sets `asleep` and then looks for work, and the caller publishes work and
// then reads `asleep`. Each has a fence between its two steps, so at least one of them sees the other's
// write.
static void wake_workers(int threads) {
  atomic_thread_fence(memory_order_seq_cst);
  for (int thread = 1; thread < threads; thread++) wake_worker(thread);
}

static void sleep_until_needed(int thread) {
  atomic_store_explicit(&workers[thread].asleep, true, memory_order_relaxed);
  atomic_thread_fence(memory_order_seq_cst);
  if (claimable_chunks(read_range(&worker_job, thread), thread) || is_stopping()) wake_worker(thread);
  semaphore_wait(&workers[thread].semaphore);
}

// Spins until a job has work for this thread, and does that work. Returns false if no job came in time.
static bool serve_next_job(int thread) {
  int64_t deadline = now_ns() + WORKER_SPIN_NS;
  for (uint32_t spins = 1;; spins++) {
    Range range = read_range(&worker_job, thread);
    if (claimable_chunks(range, thread)) {
      work_on_job(&worker_job, thread, range.threads);
      return true;
    }
    if (spin_once(spins) && (is_stopping() || (now_ns() >= deadline && !is_kept_awake()))) return false;
  }
}

static void *worker_main(void *number) {
  int thread = (intptr_t)number;
  while (!is_stopping()) {
    move_off_core(atomic_load_explicit(&worker_job.caller_core, memory_order_relaxed));
    while (serve_next_job(thread)) continue;
    sleep_until_needed(thread);
  }
  return NULL;
}

static bool start_worker(int thread) {
  pthread_attr_t attributes;
  semaphore_init(&workers[thread].semaphore);
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
  int error = pthread_create(&workers[thread].handle, &attributes, worker_main, (void *)(intptr_t)thread);
  pthread_attr_destroy(&attributes);
  return error == 0;
}

// Runs the loop on the caller and on `threads - 1` workers, or on fewer if the system refuses to start more.
static Status run_on_workers(const Loop *loop, int threads) {
  while (worker_count + 1 < threads && start_worker(worker_count + 1)) worker_count++;
  threads = min(threads, worker_count + 1);
  publish_job(&worker_job, loop, threads);
  wake_workers(threads);
  work_on_job(&worker_job, 0, threads);
  return finish_job(&worker_job);
}

// Returns whether the last job ended so recently that the workers are still spinning.
static bool workers_are_spinning(void) { return worker_count > 0 && !is_asleep(1); }

static void join_workers(void) {
  atomic_store_explicit(&stopping, true, memory_order_relaxed);
  wake_workers(worker_count + 1);
  for (int thread = 1; thread <= worker_count; thread++) pthread_join(workers[thread].handle, NULL);
}

// Resets this file's state in a forked child, which inherits the state but none of the threads.
static void forget_workers(void) {
  for (int thread = 0; thread <= worker_count; thread++) {
    atomic_store_explicit(&workers[thread].asleep, false, memory_order_relaxed);
    atomic_store_explicit(&worker_job.blocks[thread].range, 0, memory_order_relaxed);
  }
  worker_count = running_plans = 0;
}
