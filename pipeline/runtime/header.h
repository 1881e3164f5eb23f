/* Kernels exported by Tilewright. Link with the exported library, and with -lm -pthread.
 *
 * Each kernel NAME has these functions, which any number of threads may call at once. Each returns
 * TILEWRIGHT_OK on success. On failure it returns another status, and writes an explanation to `message`,
 * which is either NULL or a buffer of TILEWRIGHT_MESSAGE_BYTES.
 *
 *   NAME         runs the kernel on `count` tensors: the inputs in order, then the outputs. Each tensor must
 *                be on the CPU, dense, row-major and aligned to its element size. An output must not overlap
 *                any other argument, but an in-place output may be the same memory as its input. Run-time
 *                sizes are read from the shapes. The data of an empty tensor may be NULL.
 *   NAME_arrays  does the same on plain pointers, followed by the run-time sizes if the kernel has any.
 *   NAME_bind    packs the constant inputs once, into `*constants`, and ignores the other tensors.
 *                Release the packed constants with tilewright_free.
 *   NAME_bound   runs the kernel with constants from NAME_bind. Pass it the same constant inputs, unchanged.
 *   NAME_bind_arrays, NAME_bound_arrays
 *                exist for a kernel with constant inputs, and do the same on plain pointers. The first takes
 *                only the constant inputs, and the second all that NAME_arrays takes.
 *   NAME_sized   exists for a kernel with run-time sizes. It runs on an array of plain pointers and an array
 *                of the sizes. `constants` is from NAME_bind, or is NULL.
 *
 * A network has no constant inputs, and so no NAME_bind or NAME_bound. Its first call maps its weights from the
 * file of that name beside the library, or beside the program if the network is linked into the program.
 *
 *   NAME_load    maps the weights from `path` instead, or from the usual place if `path` is NULL. It is optional,
 *                and does nothing once the weights are mapped.
 *
 * If you also use dlpack.h, include it before this file.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef TILEWRIGHT_MESSAGE_BYTES
#define TILEWRIGHT_MESSAGE_BYTES 256

enum {
  TILEWRIGHT_OK = 0,
  TILEWRIGHT_GATHER_OUT_OF_RANGE = 1,
  TILEWRIGHT_DIVISION_BY_ZERO = 2, /* The status is 3 if both faults occurred. */
  TILEWRIGHT_BAD_ARGUMENT = 4,
  TILEWRIGHT_UNSUPPORTED_CPU = 5,
  TILEWRIGHT_OUT_OF_MEMORY = 6,
  TILEWRIGHT_BAD_WEIGHTS = 7
};

#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4 } DLDataTypeCode;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef struct { uint8_t code; uint8_t bits; uint16_t lanes; } DLDataType;
typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides; /* in elements, or NULL */
  uint64_t byte_offset;
} DLTensor;
#endif

void tilewright_free(void *constants);
#endif

/* Limits the threads of this library's kernels, which never use more than they were compiled for. Zero removes
 * the limit. Libraries that are linked into one program share it. */
void tilewright_set_num_threads(int32_t threads);

$kernels

#ifdef __cplusplus
}
#endif
