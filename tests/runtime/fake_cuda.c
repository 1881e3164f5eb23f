/* A stand-in for libcuda.so.1, with the signatures of NVIDIA's driver API, so that the real bindings are used.
 *
 * It has two devices, whose memory is the host's. It "compiles" any PTX that starts with "//", and knows two
 * kernels. Like the real one it refuses calls without a current context, and pointers that it did not allocate.
 * fake_state() tells a test what is live; fake_fail(name) makes one function fail.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_PTX = 218,
       NOT_FOUND = 500, MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719, UNSUPPORTED = 801 };

static int initialized, depth, allocations, modules, events, launches, unfinished;
static intptr_t context, last_context, last_stream;
static struct { char *start; size_t size; } blocks[256];
static char failing[64];

void fake_fail(const char *name) { snprintf(failing, sizeof failing, "%s", name); }

const char *fake_state(void) {
  static char text[256];
  snprintf(text, sizeof text, "depth=%d allocations=%d modules=%d events=%d launches=%d unfinished=%d stream=%d "
           "device=%d", depth, allocations, modules, events, launches, unfinished, (int)last_stream,
           (int)last_context - 100);
  return text;
}

#define ENTER if (!strcmp(failing, __func__)) return LAUNCH_FAILED; if (!initialized) return NOT_INITIALIZED
#define IN_CONTEXT ENTER; if (!depth) return INVALID_CONTEXT

static int on_device(const char *start, size_t size) {
  for (int n = 0; n < 256; n++)
    if (blocks[n].start && blocks[n].start <= start && start + size <= blocks[n].start + blocks[n].size) return 1;
  return 0;
}

static int unsupported(void) { return UNSUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  void *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  *function = found ? found : (void *)unsupported;
  return 0;
}

int cuInit(unsigned flags) { initialized = 1; ENTER; return flags ? INVALID_VALUE : 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { ENTER; *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { ENTER; *device = ordinal; return ordinal < 2 ? 0 : INVALID_DEVICE; }
int cuDeviceGetName(char *name, int size, int device) { ENTER; snprintf(name, size, "Fake %c", 'X' + device); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { ENTER; *value = 1000 + attribute; return 0; }

int cuDevicePrimaryCtxRetain(intptr_t *result, int device) { ENTER; *result = 100 + device; return 0; }
int cuCtxPushCurrent(intptr_t pushed) { ENTER; context = pushed, depth++; return 0; }
int cuCtxPopCurrent(intptr_t *popped) { IN_CONTEXT; *popped = context, depth--; return 0; }
int cuCtxSynchronize(void) { IN_CONTEXT; unfinished = 0; return 0; }
int cuStreamSynchronize(intptr_t stream) { IN_CONTEXT; if (stream == last_stream) unfinished = 0; return 0; }

int cuMemAlloc(char **start, size_t size) {
  IN_CONTEXT;
  int n = 0;
  while (blocks[n].start) n++;
  *start = blocks[n].start = aligned_alloc(256, (size + 255) / 256 * 256), blocks[n].size = size, allocations++;
  return size ? 0 : INVALID_VALUE;
}

int cuMemFree(char *start) {
  IN_CONTEXT;
  for (int n = 0; n < 256; n++)
    if (blocks[n].start == start) return free(start), blocks[n].start = NULL, allocations--, 0;
  return INVALID_VALUE;
}

static int copy(char *to, int to_device, char *from, int from_device, size_t size) {
  if (on_device(to, size) != to_device || on_device(from, size) != from_device || unfinished) return INVALID_VALUE;
  return memcpy(to, from, size), 0;
}

int cuMemcpyHtoD(char *to, char *from, size_t size) { IN_CONTEXT; return copy(to, 1, from, 0, size); }
int cuMemcpyDtoH(char *to, char *from, size_t size) { IN_CONTEXT; return copy(to, 0, from, 1, size); }
int cuMemcpyDtoD(char *to, char *from, size_t size) { IN_CONTEXT; return copy(to, 1, from, 1, size); }

int cuModuleLoadDataEx(intptr_t *module, const char *image, unsigned count, int *options, void **values) {
  IN_CONTEXT;
  if (!strncmp(image, "//", 2)) return *module = 1, modules++, 0;
  if (count == 2 && options[0] == 5 && options[1] == 6) /* the error log, and its size */
    snprintf(values[0], (size_t)values[1], "line 1: no such thing as %s", image);
  return INVALID_PTX;
}

int cuModuleUnload(intptr_t module) { IN_CONTEXT; modules--; return 0; }

int cuModuleGetFunction(intptr_t *function, intptr_t module, const char *name) {
  IN_CONTEXT;
  *function = !strcmp(name, "multiply") ? 1 : !strcmp(name, "gather") ? 2 : 0;
  return *function ? 0 : NOT_FOUND;
}

int cuLaunchKernel(intptr_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, intptr_t stream, char ***parameters, void **extra) {
  IN_CONTEXT;
  if (gx != 2 || bx != 4 || gy * gz * by * bz != 1 || shared || extra) return INVALID_VALUE;
  for (int n = 0; n < 3; n++) {
    if (!on_device(*parameters[n], 32)) return INVALID_VALUE;
    if ((intptr_t)*parameters[n] % 16) return MISALIGNED_ADDRESS;
  }
  float *x = (float *)*parameters[0], *y = (float *)*parameters[1], *z = (float *)*parameters[2];
  for (int i = 0; i < 8; i++) {
    unsigned index = ((unsigned *)y)[i];
    if (function == 1) z[i] = x[i] * y[i];
    else if (index < 8) z[i] = x[index];
    else *(int *)*parameters[3] |= 1;
  }
  launches++, unfinished++, last_stream = stream, last_context = context;
  return 0;
}

/* The clock moves one millisecond a launch. */
int cuEventCreate(int **event, unsigned flags) { IN_CONTEXT; *event = malloc(sizeof **event), events++; return 0; }
int cuEventDestroy(int *event) { IN_CONTEXT; free(event), events--; return 0; }
int cuEventRecord(int *event, intptr_t stream) { IN_CONTEXT; *event = launches; return 0; }
int cuEventSynchronize(int *event) { IN_CONTEXT; unfinished = 0; return 0; }
int cuEventElapsedTime(float *ms, int *start, int *end) { IN_CONTEXT; *ms = *end - *start; return unfinished ? 600 : 0; }
