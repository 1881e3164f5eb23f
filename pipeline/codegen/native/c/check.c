// Checks the processor and a caller's tensors against what a kernel expects.

static bool has_type(const Tensor *tensor, ElementType type) {
  return tensor->type.code == type.code && tensor->type.bits == type.bits && tensor->type.lanes == type.lanes;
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

// Returns what is wrong with the tensor, apart from its extents and its data, as the end of a sentence.
static const char *type_problem(const Tensor *tensor, const Parameter *parameter) {
  if (tensor->device_type != DEVICE_CPU && tensor->device_type != DEVICE_CUDA_HOST)
    return "is not on the CPU";
  if (!has_type(tensor, parameter->type)) return "was given another element type";
  if (tensor->rank != parameter->rank || (tensor->rank > 0 && !tensor->shape))
    return "was given another shape";
  return NULL;
}

static const char *data_problem(const Tensor *tensor, const Parameter *parameter) {
  if (!is_dense(tensor)) return "is not dense and row-major";
  if (!tensor->data || !__builtin_is_aligned(first_element(tensor), parameter->type.bits / 8))
    return "is null, or not aligned to its element";
  return NULL;
}

// Returns the first earlier parameter whose argument shares a byte with argument `index`, or NULL. An
// in-place output may be exactly its input.
static const Parameter *overlapping_parameter(const Call *call, const int64_t *bytes, int index) {
  const Parameter *parameters = call->kernel->parameters;
  uintptr_t start = (uintptr_t)call->arguments[index], end = start + bytes[index];
  for (int other = 0; other < index; other++) {
    uintptr_t other_start = (uintptr_t)call->arguments[other];
    if (other == parameters[index].updates && other_start == start) continue;
    if (other_start < end && start < other_start + bytes[other]) return &parameters[other];
  }
  return NULL;
}

typedef enum {
  ALL_TENSORS,
  ALL_TENSORS_WITH_SIZES,  // The call's sizes have been filled in and checked already.
  PACKED_TENSORS,          // the constant inputs of static shape, which are all that pack_constants reads
} Selection;

static bool is_selected(const Parameter *parameter, Selection selection) {
  if (selection != PACKED_TENSORS) return true;
  for (int axis = 0; axis < parameter->rank; axis++)
    if (parameter->shape[axis].operation != NUMBER) return false;
  return parameter->role == ROLE_CONSTANT;
}

// Checks the extents and the data of the selected tensors, and fills `call->arguments`.
static Status check_data(Call *call, const Tensor *tensors, Selection selection, char *message) {
  const Kernel *kernel = call->kernel;
  int64_t bytes[kernel->parameter_count];
  for (int index = 0; index < kernel->parameter_count; index++) {
    const Parameter *parameter = &kernel->parameters[index];
    call->arguments[index] = NULL;
    if (!is_selected(parameter, selection)) continue;
    Status status = check_shape(kernel, parameter, &tensors[index], sizes_of(call), message);
    if (status != STATUS_OK) return status;
    bytes[index] = argument_bytes(parameter, sizes_of(call));
    if (bytes[index] == 0) continue;  // The address and the strides of an empty tensor mean nothing.
    const char *problem = data_problem(&tensors[index], parameter);
    if (problem) return FAIL(STATUS_BAD_ARGUMENT, message, "argument %s %s", parameter->label, problem);
    call->arguments[index] = first_element(&tensors[index]);
    const Parameter *other = parameter->role == ROLE_OUTPUT ? overlapping_parameter(call, bytes, index) : NULL;
    if (other)
      return FAIL(STATUS_BAD_ARGUMENT, message, "argument %s is an output, and overlaps argument %s",
                  parameter->label, other->label);
  }
  return STATUS_OK;
}

// Checks the selected tensors, and fills the call's sizes and arguments. The other arguments become NULL.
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
    const char *problem = is_selected(parameter, selection) ? type_problem(&tensors[index], parameter) : NULL;
    if (problem) return FAIL(STATUS_BAD_ARGUMENT, message, "argument %s %s", parameter->label, problem);
  }
  Status status = selection == ALL_TENSORS ? read_sizes(kernel, tensors, sizes_of(call), message) : STATUS_OK;
  return status == STATUS_OK ? check_data(call, tensors, selection, message) : status;
}
