// Reads a kernel's run-time sizes from its tensors' shapes, and checks the shapes against the sizes.
// runtime/sizes.py decides which extent each size is read from, and does the same work for Python's errors.

#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 256 };  // TILEWRIGHT_MESSAGE_BYTES in runtime/header.h

// Writes a message, unless the caller's buffer is NULL, and evaluates to the status.
#define FAIL(status, message, ...) ((message) ? snprintf(message, MESSAGE_BYTES, __VA_ARGS__) : 0, status)

static int64_t evaluate(const Formula *formula, const int64_t *sizes) {
  if (formula->operation == NUMBER) return formula->value;
  if (formula->operation == SIZE) return sizes[formula->value];
  int64_t a = evaluate(formula->a, sizes), b = evaluate(formula->b, sizes);
  switch (formula->operation) {
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case MINIMUM: return a < b ? a : b;
    case MAXIMUM: return a < b ? b : a;
    case AT_MOST: return a <= b;
    case EQUAL: return a == b;
    default: break;
  }
  if (b == 0) return 0;
  int64_t quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));  // rounded towards minus infinity
  return formula->operation == FLOOR_DIVIDE ? quotient : a - quotient * b;
}

static bool mentions(const Formula *formula, int size) {
  if (formula->operation == NUMBER) return false;
  if (formula->operation == SIZE) return formula->value == size;
  return mentions(formula->a, size) || mentions(formula->b, size);
}

// Finds by bisection the value of the size at which a monotonic formula equals `extent`, if there is one.
static bool solve(const Formula *formula, int64_t extent, const Size *size, int64_t *sizes) {
  int64_t low = size->low, high = size->high, *value = &sizes[size->index];
  if (formula->operation == SIZE) {
    *value = extent;
    return low <= extent && extent <= high;
  }
  *value = high;
  int64_t last = evaluate(formula, sizes);
  *value = low;
  bool rises = evaluate(formula, sizes) <= last;
  while (low < high) {
    *value = low + (high - low) / 2;
    int64_t found = evaluate(formula, sizes);
    if (rises ? found < extent : found > extent)
      low = *value + 1;
    else
      high = *value;
  }
  *value = low;
  return evaluate(formula, sizes) == extent;
}

// Appends to the message the value and the origin of each of the first `count` sizes that the formula uses.
static void explain_sizes(const Kernel *kernel, int count, const Formula *formula, const int64_t *sizes,
                          char *message) {
  for (const Size *size = kernel->sizes; message && size < kernel->sizes + count; size++) {
    if (!mentions(formula, size->index)) continue;
    size_t used = strlen(message);
    snprintf(message + used, MESSAGE_BYTES - used, ", with %s = %lld from argument %s", size->name,
             (long long)sizes[size->index], kernel->parameters[size->parameter].label);
  }
}

// Fills `sizes` from tensors whose ranks have been checked.
static Status read_sizes(const Kernel *kernel, const Tensor *tensors, int64_t *sizes, char *message) {
  for (int known = 0; known < kernel->size_count; known++) {
    const Size *size = &kernel->sizes[known];
    if (size->parameter == NO_PARAMETER)
      return FAIL(STATUS_BAD_ARGUMENT, message,
                  "no shape shows the size %s, so call the function that ends in _sized or _arrays", size->name);
    const Parameter *parameter = &kernel->parameters[size->parameter];
    const Formula *formula = &parameter->shape[size->axis];
    int64_t extent = tensors[size->parameter].shape[size->axis];
    if (solve(formula, extent, size, sizes)) continue;
    Status status = FAIL(STATUS_BAD_ARGUMENT, message,
                         "argument %s has extent %lld in dimension %d, which fits no %s from %lld to %lld",
                         parameter->label, (long long)extent, size->axis, size->name, (long long)size->low,
                         (long long)size->high);
    explain_sizes(kernel, known, formula, sizes, message);
    return status;
  }
  return STATUS_OK;
}

static Status check_size_ranges(const Kernel *kernel, const int64_t *sizes, char *message) {
  for (const Size *size = kernel->sizes; size < kernel->sizes + kernel->size_count; size++)
    if (sizes[size->index] < size->low || sizes[size->index] > size->high)
      return FAIL(STATUS_BAD_ARGUMENT, message,
                  "the size %s is %lld, but the kernel was built for %s from %lld to %lld", size->name,
                  (long long)sizes[size->index], size->name, (long long)size->low, (long long)size->high);
  return STATUS_OK;
}

static Status check_shape(const Kernel *kernel, const Parameter *parameter, const Tensor *tensor,
                          const int64_t *sizes, char *message) {
  for (int axis = 0; axis < parameter->rank; axis++) {
    const Formula *formula = &parameter->shape[axis];
    int64_t expected = evaluate(formula, sizes);
    if (tensor->shape[axis] == expected) continue;
    if (formula->operation == NUMBER)
      return FAIL(STATUS_BAD_ARGUMENT, message, "argument %s was given another shape", parameter->label);
    Status status =
        FAIL(STATUS_BAD_ARGUMENT, message, "argument %s has extent %lld in dimension %d, but should have %lld",
             parameter->label, (long long)tensor->shape[axis], axis, (long long)expected);
    explain_sizes(kernel, kernel->size_count, formula, sizes, message);
    return status;
  }
  return STATUS_OK;
}

static int64_t argument_bytes(const Parameter *parameter, const int64_t *sizes) {
  int64_t bytes = parameter->type.bits / 8;
  for (int axis = 0; axis < parameter->rank; axis++) bytes *= evaluate(&parameter->shape[axis], sizes);
  return bytes;
}
