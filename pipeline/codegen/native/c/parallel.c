// Chooses the threads that run a parallel loop: OpenMP's, the runtime's own workers, or the caller alone.
//
// One loop at a time runs in parallel. A loop that finds the lock taken, because it is nested in another loop
// or comes from a concurrent call, runs on its caller's thread and never waits.

typedef Status (*ParallelFunction)(Task task, void *context, int64_t iterations, int32_t threads);

static OWN_CACHE_LINE _Atomic bool pool_locked;
static bool fork_handler_installed;

static bool try_lock_pool(void) {
  return !atomic_exchange_explicit(&pool_locked, true, memory_order_acquire);
}

static void unlock_pool(void) { atomic_store_explicit(&pool_locked, false, memory_order_release); }

// A forked child has only the thread that called fork. Another thread may have held the lock.
static void reset_after_fork(void) {
  forget_workers();
  forget_openmp();
  unlock_pool();
}

static Status run_serially(const Loop *loop) { return run_iterations(loop, 0, loop->iterations, 0); }

static Status run_in_parallel(const Loop *loop, int threads) {
  if (!fork_handler_installed) {
    pthread_atfork(NULL, NULL, reset_after_fork);
    fork_handler_installed = true;
  }
  bool on_openmp = openmp_is_usable();
  if (on_openmp && openmp.in_parallel()) return run_serially(loop);  // the caller's team occupies the cores
  // With a smaller team, as after torch.set_num_threads(1), the loop would lose threads that it was tuned for.
  on_openmp = on_openmp && openmp.get_max_threads() >= threads && !openmp_stalled_recently();
  atomic_store_explicit(&workers_ran_last_loop, !on_openmp, memory_order_relaxed);
  return on_openmp ? run_on_openmp(loop, threads) : run_on_workers(loop, threads);
}

static Status run_on_own_pool(Task task, void *context, int64_t iterations, int32_t max_threads) {
  if (!task) atomic_fetch_add_explicit(&running_plans, max_threads, memory_order_relaxed);
  Loop loop = {task, context, iterations};
  int64_t threads = min(min(max_threads, iterations), MAX_THREADS);
  if (threads <= 1 || !try_lock_pool()) return run_serially(&loop);
  Status faults = run_in_parallel(&loop, threads);
  unlock_pool();
  return faults;
}

// Each exported library has a copy of the runtime. Python points this variable at the first copy's function,
// so that the process has one pool.
static ParallelFunction pool_in_use = run_on_own_pool;

static _Atomic int32_t thread_limit = MAX_THREADS;

// A workspace has room for the threads that its kernel was compiled for, so this can only lower their number.
// The symbol is weak like tw_parallel, so that both come from the same copy of the runtime.
__attribute__((weak)) void tilewright_set_num_threads(int32_t threads) {
  atomic_store_explicit(&thread_limit, threads > 0 ? threads : MAX_THREADS, memory_order_relaxed);
}

// Runs `task` for each iteration on at most `threads` threads, and returns the union of the faults.
// The symbol is weak, so that all the libraries that are linked into one C program also use one pool.
__attribute__((weak)) Status tw_parallel(Task task, void *context, int64_t iterations, int32_t threads) {
  threads = min(threads, atomic_load_explicit(&thread_limit, memory_order_relaxed));
  return pool_in_use(task, context, iterations, threads);
}

// Counts a network in or out. The pool may belong to another copy of the runtime, which only tw_parallel
// reaches, so the change travels as the thread count of a loop with no task and no iterations.
static void keep_workers_awake(int change) { tw_parallel(NULL, NULL, 0, change); }

// Called when a library is unloaded. The lock stays taken, so a later call during exit runs on its own
// thread.
void tw_stop_workers(void) {
  if (try_lock_pool()) join_workers();
}
