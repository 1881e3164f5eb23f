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

/* For haswell. The tensors:
 *   0  A  int8[12, 24]  input
 *   1  B  int8[24, 32]  constant
 *   2  C  int32[12, 32]  output
 */
int32_t tilewright_gemm_int8(const DLTensor *tensors, int32_t count, char *message);
int32_t tilewright_gemm_int8_bind(void **constants, const DLTensor *tensors, int32_t count, char *message);
int32_t tilewright_gemm_int8_bound(const void *constants, const DLTensor *tensors, int32_t count, char *message);

static inline int32_t tilewright_gemm_int8_arrays(const int8_t *arg0_A, const int8_t *arg1_B, int32_t *arg2_C, char *message) {
  int64_t extents[] = {12, 24, 24, 32, 12, 32};
  DLTensor tensors[] = {
    {(void *)arg0_A, {kDLCPU, 0}, 2, {0, 8, 1}, extents + 0, NULL, 0},
    {(void *)arg1_B, {kDLCPU, 0}, 2, {0, 8, 1}, extents + 2, NULL, 0},
    {(void *)arg2_C, {kDLCPU, 0}, 2, {0, 32, 1}, extents + 4, NULL, 0},
  };
  return tilewright_gemm_int8(tensors, 3, message);
}

/* For haswell. The tensors:
 *   0  A  float32[12, 24]  input
 *   1  B  float32[24, 20]  input
 *   2  C  float32[12, 20]  output
 */
int32_t tilewright_gemm(const DLTensor *tensors, int32_t count, char *message);
int32_t tilewright_gemm_bind(void **constants, const DLTensor *tensors, int32_t count, char *message);
int32_t tilewright_gemm_bound(const void *constants, const DLTensor *tensors, int32_t count, char *message);

static inline int32_t tilewright_gemm_arrays(const float *arg0_A, const float *arg1_B, float *arg2_C, char *message) {
  int64_t extents[] = {12, 24, 24, 20, 12, 20};
  DLTensor tensors[] = {
    {(void *)arg0_A, {kDLCPU, 0}, 2, {2, 32, 1}, extents + 0, NULL, 0},
    {(void *)arg1_B, {kDLCPU, 0}, 2, {2, 32, 1}, extents + 2, NULL, 0},
    {(void *)arg2_C, {kDLCPU, 0}, 2, {2, 32, 1}, extents + 4, NULL, 0},
  };
  return tilewright_gemm(tensors, 3, message);
}

#ifdef __cplusplus
}
#endif
