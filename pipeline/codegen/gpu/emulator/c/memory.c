// Checks the accesses of global and shared memory, and runs asynchronous copies. Part of machine.c.

// What has happened to one byte of shared memory. Two threads race if both touch the byte in one phase, and
// one of them writes. That includes the lanes of a warp, which need not run in step since Volta.
typedef struct { uint32_t read_phase, write_phase; uint16_t reader, writer; bool in_flight; } Shadow;
enum { SEVERAL_READERS = 0xFFFF };

// Returns the shadow of `nbytes` of the launch's shared memory, or null for an array that the kernel declares.
static Shadow *shadow_of(const uint8_t *address, int64_t nbytes, int64_t site) {
    uint64_t offset = address - launch->shared;
    if (offset >= MOST_SHARED_BYTES) return 0;
    if (offset + nbytes > (uint64_t)launch->shared_bytes) fail(OUTSIDE_BUFFER, site);
    return (Shadow *)launch->shadow + offset;
}

static void touch_shared(const uint8_t *address, int64_t nbytes, bool writes, int64_t site) {
    Shadow *byte = shadow_of(address, nbytes, site);
    uint16_t thread = current->number;
    for (; byte && nbytes--; byte++) {
        bool others_read = byte->read_phase == phase && byte->reader != thread;
        if (byte->in_flight) fail(COPY_IN_FLIGHT, site);
        if ((byte->write_phase == phase && byte->writer != thread) || (writes && others_read)) fail(RACE, site);
        if (writes) {
            byte->write_phase = phase;
            byte->writer = thread;
        } else {
            byte->read_phase = phase;
            byte->reader = others_read ? SEVERAL_READERS : thread;
        }
    }
}

// Called before each access. An access that is not `wanted` has its result discarded, or reads nothing.
void tw_gpu_access(int number, const uint8_t *buffer, const uint8_t *address, int wanted) {
    const Site *site = launch->sites + number;
    if ((uintptr_t)address & (site->alignment - 1)) fail(MISALIGNED, number);
    if (!wanted) return;
    if (address < buffer || address + site->nbytes > buffer + site->limit) fail(OUTSIDE_BUFFER, number);
    if (current->number % WARP >= site->lanes) return;
    if (site->is_shared) touch_shared(address, site->nbytes, site->writes, number);
    if (block == 0 && site->is_traced && launch->traced < launch->trace_capacity) {
        int64_t offset = address - (site->is_shared ? launch->shared : buffer);
        launch->trace[launch->traced++] = (Access){offset, phase, current->number, 0, number};
    }
}

static void set_in_flight(const Copy *copy, bool in_flight) {
    Shadow *bytes = shadow_of(copy->destination, copy->nbytes, -1);
    for (uint32_t at = 0; bytes && at < copy->nbytes; at++) bytes[at].in_flight = in_flight;
}

// A copy may land at any time between its start and its wait. So its destination is spoilt at the start, and
// gets the data only at the wait.
void tw_gpu_copy(uint8_t *destination, const uint8_t *source, uint32_t nbytes, uint32_t valid_bytes) {
    if (((uintptr_t)destination | (uintptr_t)source) & (nbytes - 1)) fail(MISALIGNED, -1);
    if (current->newest_copy - current->oldest_copy == MOST_COPIES) fail(TOO_MANY_COPIES, -1);
    Copy *copy = current->copies + current->newest_copy++ % MOST_COPIES;
    *copy = (Copy){destination, source, nbytes, valid_bytes, current->groups};
    set_in_flight(copy, true);
    __builtin_memset(destination, 0xFF, nbytes);
}

void tw_gpu_commit(void) { current->groups++; }

void tw_gpu_wait(uint32_t pending) {
    for (; current->oldest_copy != current->newest_copy; current->oldest_copy++) {
        const Copy *copy = current->copies + current->oldest_copy % MOST_COPIES;
        if (current->groups - copy->group <= pending) return;  // The difference is 0 before the copy's commit.
        set_in_flight(copy, false);
        touch_shared(copy->destination, copy->nbytes, true, -1);
        for (uint32_t at = 0; at < copy->nbytes; at++)
            copy->destination[at] = at < copy->valid_bytes ? copy->source[at] : 0;
    }
}
