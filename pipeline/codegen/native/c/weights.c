// Maps the file that holds the weights of an exported network. runtime/weights.py describes the file.

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { WEIGHTS_HEADER_BYTES = 64, PATH_BYTES = 4096 };

// Returns what is wrong with the file, or NULL after setting `*mapping`.
static const char *map_file(const Plan *plan, int file, char **mapping) {
  char header[WEIGHTS_HEADER_BYTES];
  int64_t bytes = WEIGHTS_HEADER_BYTES + plan->weights_bytes;
  if (read(file, header, sizeof header) != sizeof header || memcmp(header, plan->weights_header, sizeof header))
    return "it was not exported with this library";
  if (lseek(file, 0, SEEK_END) != bytes) return "it is truncated or damaged";
  *mapping = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  return *mapping == MAP_FAILED ? strerror(errno) : NULL;
}

static void unmap(const Plan *plan, char *weights) {
  if (weights) munmap(weights - WEIGHTS_HEADER_BYTES, WEIGHTS_HEADER_BYTES + plan->weights_bytes);
}

// Maps the weights, unless the kernel has none or they are mapped already. If `path` is NULL, the file is
// looked for beside the library or the program that holds the kernel.
Status tw_map_weights(Kernel *kernel, const char *path, char *message) {
  Plan *plan = kernel->plan;
  if (!plan || !plan->weights_file[0]) return STATUS_OK;
  if (atomic_load_explicit(&plan->mapped_weights, memory_order_acquire)) return STATUS_OK;
  char beside[PATH_BYTES] = {0};
  if (!path) {
    find_mapped_file(plan->weights_file, beside, sizeof beside);
    char *slash = strrchr(beside, '/'), *name = slash ? slash + 1 : beside;
    snprintf(name, beside + sizeof beside - name, "%s", plan->weights_file);
    path = beside;
  }
  char *mapping = NULL;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  const char *problem = file < 0 ? strerror(errno) : map_file(plan, file, &mapping);
  if (file >= 0) close(file);
  if (problem) return FAIL(STATUS_BAD_WEIGHTS, message, "cannot use the weights file (%s): %s", problem, path);
  char *none = NULL, *weights = mapping + WEIGHTS_HEADER_BYTES;
  if (!atomic_compare_exchange_strong(&plan->mapped_weights, &none, weights))
    unmap(plan, weights);  // Another thread came first.
  return STATUS_OK;
}

// Called when a library is unloaded.
void tw_unmap_weights(Kernel *kernel) {
  if (kernel->plan) unmap(kernel->plan, atomic_exchange(&kernel->plan->mapped_weights, NULL));
}
