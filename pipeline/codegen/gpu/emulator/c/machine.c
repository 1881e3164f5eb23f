// Runs one launch of a CUDA kernel on the host: block after block, with one fiber for each thread of a block.
//
// A warp runs alone until it reaches a barrier, so it gets as far ahead of the others as a GPU could ever let
// it. Its lanes run one after another, up to their next warp-wide instruction. Odd blocks run their warps and
// lanes in reverse order.
//
// `make native` compiles this file to ../machine.ll. It includes no system header, so that the one result
// serves every 64-bit host.

#include <stdbool.h>
#include <stdint.h>

int getcontext(void *context);
int setcontext(void *context);
void makecontext(void *context, void (*function)(void), int count, ...);
__attribute__((returns_twice)) int _setjmp(void *place);
_Noreturn void _longjmp(void *place, int value);

enum { WARP = 32, MOST_COPIES = 1024, MOST_SHARED_BYTES = 256 << 10 };

// machine.py has a message for each of these, in this order.
typedef enum {
    NO_FAULT, SKIPPED_BARRIER, DIVERGED_WARP, OUTSIDE_BUFFER, MISALIGNED, RACE, COPY_IN_FLIGHT, COPY_NOT_AWAITED,
    TOO_MANY_COPIES
} Fault;

// A place in a kernel's code that accesses memory, and one access that was made there.
typedef struct { int64_t limit, nbytes, alignment, lanes, is_shared, writes, is_traced; } Site;
typedef struct { int64_t offset; uint32_t phase; uint16_t thread, unused; int64_t site; } Access;

// The arguments and results of a launch. machine.py declares the same structure.
typedef struct {
    void (*kernel)(int64_t *arguments);
    int64_t *arguments;
    int64_t extents[6];  // the grid's x, y and z, then the block's
    uint8_t *shared;
    int64_t shared_bytes;
    Site *sites;
    Access *trace;  // receives the first block's accesses
    int64_t trace_capacity, traced;
    uint8_t *fibers;  // zeroed memory, of `fiber_bytes` for each thread, that lasts from launch to launch
    int64_t fiber_bytes;
    void *shadow;               // zeroed memory for `Shadow`, which lasts likewise
    int64_t context_fields[3];  // the word offsets of uc_link, uc_stack.ss_sp and ss_size in a ucontext_t
    int64_t fault, fault_site;
} Launch;

typedef struct { uint8_t *destination; const uint8_t *source; uint32_t nbytes, valid_bytes, group; } Copy;
typedef enum { FINISHED, AT_BARRIER, AT_WARP_INSTRUCTION } Stop;
typedef struct Thread Thread;

// A fiber's memory starts with this structure, and the rest of it is the stack.
struct Thread {
    bool has_started;
    Stop stop;
    int call;  // which call in the kernel's code it has stopped at
    uint32_t number, coordinates[3];
    void (*instruction)(Thread **lanes);  // runs the warp-wide instruction for all lanes
    uint32_t *registers;                  // the lane's operands, which its results replace
    int modifiers[4];
    uint32_t oldest_copy, newest_copy, groups;  // `copies` is a ring, and `groups` counts the commits
    int64_t resume[64];                         // a jmp_buf
    Copy copies[MOST_COPIES];
    _Alignas(16) int64_t context[1024];  // a ucontext_t
};

static Launch *launch;
static Thread *current;
static int64_t block, scheduler[64], abandon[64];
static uint32_t block_coordinates[3];
static uint32_t phase = 1;  // changes at every barrier, and between blocks

static _Noreturn void fail(Fault fault, int64_t site) {
    launch->fault = fault;
    launch->fault_site = site;
    _longjmp(abandon, 1);
}

// `swapcontext` would make a system call at every switch, so contexts serve only to start a fiber.
static __attribute__((noinline)) void stop_at(Stop stop, int call) {
    current->stop = stop;
    current->call = call;
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

#include "memory.c"
#include "warps.c"

void tw_gpu_barrier(int call) { stop_at(AT_BARRIER, call); }

uint32_t tw_gpu_coordinate(int axis) { return axis < 3 ? block_coordinates[axis] : current->coordinates[axis - 3]; }

static void fiber_main(void) {
    for (;;) {
        launch->kernel(launch->arguments);
        // A late copy would land in the shared memory of the next block.
        if (current->oldest_copy != current->newest_copy) fail(COPY_NOT_AWAITED, -1);
        stop_at(FINISHED, 0);
    }
}

static __attribute__((noinline)) void resume(Thread *thread) {
    current = thread;
    if (_setjmp(scheduler)) return;
    if (thread->has_started) _longjmp(thread->resume, 1);
    thread->has_started = true;
    getcontext(thread->context);
    thread->context[launch->context_fields[0]] = 0;
    thread->context[launch->context_fields[1]] = (int64_t)(thread + 1);
    thread->context[launch->context_fields[2]] = launch->fiber_bytes - sizeof(Thread);
    makecontext(thread->context, fiber_main, 0);
    setcontext(thread->context);
}

static Thread *thread_at(int64_t number) { return (Thread *)(launch->fibers + number * launch->fiber_bytes); }

static bool stopped_together(const Thread *a, const Thread *b) { return a->stop == b->stop && a->call == b->call; }

// Runs the `count` lanes from the thread `first` on, until they reach a barrier or their end.
static void run_warp(int first, int count, bool reverse) {
    Thread *lanes[WARP];
    for (int lane = 0; lane < count; lane++) lanes[lane] = thread_at(first + lane);
    for (;;) {
        bool any_waits = false, all_together = count == WARP;
        for (int turn = 0; turn < count; turn++) resume(lanes[reverse ? count - 1 - turn : turn]);
        for (int lane = 0; lane < count; lane++) {
            any_waits |= lanes[lane]->stop == AT_WARP_INSTRUCTION;
            all_together &= stopped_together(lanes[lane], lanes[0]);
        }
        if (!any_waits) return;
        if (!all_together) fail(DIVERGED_WARP, -1);
        lanes[0]->instruction(lanes);
    }
}

static void run_block(int threads, bool reverse) {
    int warps = (threads + WARP - 1) / WARP;
    __builtin_memset(launch->shared, 0xFF, launch->shared_bytes);
    do {
        phase++;
        for (int turn = 0; turn < warps; turn++) {
            int first = (reverse ? warps - 1 - turn : turn) * WARP;
            run_warp(first, threads - first < WARP ? threads - first : WARP, reverse);
        }
        for (int number = 1; number < threads; number++)
            if (!stopped_together(thread_at(number), thread_at(0))) fail(SKIPPED_BARRIER, -1);
    } while (thread_at(0)->stop != FINISHED);
}

static void unflatten(int64_t number, const int64_t *extents, uint32_t *coordinates) {
    for (int axis = 0; axis < 3; number /= extents[axis++]) coordinates[axis] = number % extents[axis];
}

// After a fault, the fibers and the shadow memory are in no usable state, and the caller must replace them.
void tw_gpu_launch(Launch *arguments) {
    launch = arguments;
    const int64_t *extents = launch->extents;
    int threads = extents[3] * extents[4] * extents[5];
    for (int number = 0; number < threads; number++) {
        thread_at(number)->number = number;
        unflatten(number, extents + 3, thread_at(number)->coordinates);
    }
    if (_setjmp(abandon)) return;
    for (block = 0; block < extents[0] * extents[1] * extents[2]; block++) {
        unflatten(block, extents, block_coordinates);
        run_block(threads, block % 2);
    }
}
