/* Kernels exported by Tilewright. Link with the library, and with -lm -pthread.
 *
 * Each kernel NAME has four functions, which any number of threads may call at once. They return TILEWRIGHT_OK,
 * or another status and a sentence in `message`, a buffer of TILEWRIGHT_MESSAGE_BYTES that may be NULL.
 *
 *   NAME         runs on `count` tensors: the inputs in order, then the outputs. They are dense, row-major, on
 *                the CPU and aligned to their element, and an output overlaps no other argument.
 *   NAME_arrays  does the same on plain pointers.
 *   NAME_bind    packs the constant inputs once, into `*constants`; the other tensors are not looked at.
 *                Release them with tilewright_free.
 *   NAME_bound   is NAME without that packing. Pass it the same constant inputs, unchanged.
 *
 * To use dlpack.h as well, include it first.
 */
#pragma once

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
  TILEWRIGHT_DIVISION_BY_ZERO = 2, /* 3 is both of these */
  TILEWRIGHT_BAD_ARGUMENT = 4,
  TILEWRIGHT_UNSUPPORTED_CPU = 5,
  TILEWRIGHT_OUT_OF_MEMORY = 6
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

/* gemm runs on cuda: call it through pipeline.runtime.load_module. */

#ifdef __cplusplus
}
#endif
