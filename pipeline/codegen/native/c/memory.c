// Memory for workspaces and packed constants. A kernel keeps its idle workspaces, so that a call allocates
// nothing, and concurrent calls each have their own workspace.

#include <sys/mman.h>

enum { CACHE_LINE_BYTES = 64, HUGE_PAGE_BYTES = 2 << 20, HUGE_PAGE_THRESHOLD = 512 << 10 };

// Stored just before each block. One library may free another's block, so this layout must never change.
typedef struct {
  void *start;
  size_t bytes;
} Mapping;

// Returns a block that is aligned to a cache line, or NULL. A large block consists of whole huge pages, which
// need fewer TLB entries and map evenly onto the L2 cache.
static void *allocate(size_t bytes, int flags) {
  bool huge = bytes >= HUGE_PAGE_THRESHOLD;
  size_t alignment = huge ? HUGE_PAGE_BYTES : CACHE_LINE_BYTES;
  size_t block_bytes = __builtin_align_up(bytes, alignment), mapped_bytes = block_bytes + alignment;
  char *start = mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | flags, -1, 0);
  if (start == MAP_FAILED) return NULL;
  void *block = __builtin_align_up(start + sizeof(Mapping), alignment);
  ((Mapping *)block)[-1] = (Mapping){start, mapped_bytes};
  if (huge) advise_huge_pages(block, block_bytes);
  return block;
}

// The symbol is weak, so that several exported objects can be linked into one program.
__attribute__((weak)) void tilewright_free(void *block) {
  if (!block) return;
  Mapping mapping = ((Mapping *)block)[-1];
  munmap(mapping.start, mapping.bytes);
}

static void *take_idle_workspace(Kernel *kernel) {
  for (int slot = 0; slot < MAX_IDLE_WORKSPACES; slot++) {
    void *workspace = atomic_exchange_explicit(&kernel->idle_workspaces[slot], NULL, memory_order_acquire);
    if (workspace) return workspace;
  }
  return NULL;
}

// Returns a workspace followed by room for the constants of an unbound call and by spare memory, or NULL.
static char *acquire_workspace(Kernel *kernel) {
  const Code *code = &kernel->code;
  void *idle = take_idle_workspace(kernel);
  // Room for the upper bounds of run-time sizes may exceed the machine's memory, and still serve small calls.
  int flags = kernel->size_count ? MAP_NORESERVE : 0;
  return idle ? idle : allocate(code->workspace_bytes + code->constants_bytes + code->spare_bytes, flags);
}

static void release_workspace(Kernel *kernel, void *workspace) {
  for (int slot = 0; slot < MAX_IDLE_WORKSPACES; slot++) {
    void *empty = NULL;
    if (atomic_compare_exchange_strong_explicit(&kernel->idle_workspaces[slot], &empty, workspace,
                                                memory_order_release, memory_order_relaxed))
      return;
  }
  tilewright_free(workspace);
}

// Called when a kernel is released.
void tw_free_workspaces(Kernel *kernel) {
  for (void *workspace; (workspace = take_idle_workspace(kernel));) tilewright_free(workspace);
}
