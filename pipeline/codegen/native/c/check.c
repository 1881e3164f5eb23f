// Checks the processor and a caller's tensors against what a kernel expects.

#include <stdio.h>

enum { MESSAGE_BYTES = 256 };  // TILEWRIGHT_MESSAGE_BYTES in runtime/header.h

// Writes a message, unless the caller's buffer is NULL, and evaluates to the status.
#define FAIL(status, message, ...) ((message) ? snprintf(message, MESSAGE_BYTES, __VA_ARGS__) : 0, status)

static bool has_type(const Tensor *tensor, ElementType type) {
  return tensor->type.code == type.code && tensor->type.bits == type.bits && tensor->type.lanes == type.lanes;
}

static bool has_shape(const Tensor *tensor, const Parameter *parameter) {
  if (tensor->rank != parameter->rank || (tensor->rank > 0 && !tensor->shape)) return false;
  for (int axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] != parameter->shape[axis]) return false;
  return true;
}

static bool is_dense(const Tensor *tensor) {
  if (!tensor->strides) return true;
  int64_t dense_stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    // The stride of an axis with one element is never used.
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != dense_stride) return false;
    dense_stride *= tensor->shape[axis];
  }
  return true;
}

static char *first_element(const Tensor *tensor) { return (char *)tensor->data + tensor->byte_offset; }

// Returns what is wrong with the tensor, as the end of a sentence, or NULL.
static const char *tensor_problem(const Tensor *tensor, const Parameter *parameter) {
  if (tensor->device_type != DEVICE_CPU && tensor->device_type != DEVICE_CUDA_HOST)
    return "is not on the CPU";
  if (!has_type(tensor, parameter->type)) return "was given another element type";
  if (!has_shape(tensor, parameter)) return "was given another shape";
  if (!is_dense(tensor)) return "is not dense and row-major";
  if (!tensor->data || !__builtin_is_aligned(first_element(tensor), parameter->type.bits / 8))
    return "is null, or not aligned to its element";
  return NULL;
}

// Returns the first earlier parameter whose argument shares a byte with argument `index`, or NULL.
static const Parameter *overlapping_parameter(const Call *call, int index) {
  const Parameter *parameters = call->kernel->parameters;
  uintptr_t start = (uintptr_t)call->arguments[index], end = start + parameters[index].bytes;
  for (int other = 0; other < index; other++) {
    uintptr_t other_start = (uintptr_t)call->arguments[other];
    if (other_start < end && start < other_start + parameters[other].bytes) return &parameters[other];
  }
  return NULL;
}

typedef enum { ALL_TENSORS, CONSTANT_TENSORS } Selection;

// Checks the selected tensors, and fills `call->arguments` with their data. The other arguments become NULL.
static Status check_call(Call *call, const Tensor *tensors, int32_t count, Selection selection,
                         char *message) {
  Kernel *kernel = call->kernel;
  const char *feature = missing_feature(kernel);
  if (feature)
    return FAIL(STATUS_UNSUPPORTED_CPU, message, "this processor lacks %s, which the kernel was compiled for",
                feature);
  if (!tensors) count = 0;
  if (count != kernel->parameter_count)
    return FAIL(STATUS_BAD_ARGUMENT, message, "the kernel takes %d tensors, but was given %d",
                kernel->parameter_count, count);

  for (int index = 0; index < count; index++) {
    const Parameter *parameter = &kernel->parameters[index];
    call->arguments[index] = NULL;
    if (selection == CONSTANT_TENSORS && parameter->role != ROLE_CONSTANT) continue;
    const char *problem = tensor_problem(&tensors[index], parameter);
    if (problem) return FAIL(STATUS_BAD_ARGUMENT, message, "argument %s %s", parameter->label, problem);
    call->arguments[index] = first_element(&tensors[index]);
    const Parameter *other = parameter->role == ROLE_OUTPUT ? overlapping_parameter(call, index) : NULL;
    if (other)
      return FAIL(STATUS_BAD_ARGUMENT, message, "argument %s is an output, and overlaps argument %s",
                  parameter->label, other->label);
  }
  return STATUS_OK;
}
