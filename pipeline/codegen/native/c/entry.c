// The entry points for C programs. The functions that runtime/header.h declares for each kernel pass that
// kernel's description to one of these.

static const char *describe_failure(int status) {
  switch (status) {
    case STATUS_GATHER_OUT_OF_RANGE: return "a gather's index is out of range";
    case STATUS_DIVISION_BY_ZERO: return "an integer was divided by zero";
    case STATUS_OUT_OF_MEMORY: return "there is no memory for the kernel's workspace";
    default: return "a gather's index is out of range and an integer was divided by zero";
  }
}

static Status report(const Kernel *kernel, Status status, char *message) {
  int step = status >> STEP_SHIFT;
  status &= (1 << STEP_SHIFT) - 1;
  if (step)
    return FAIL(status, message, "%s, in %s", describe_failure(status), kernel->plan->steps[step - 1].label);
  return status == STATUS_OK ? status : FAIL(status, message, "%s", describe_failure(status));
}

static Status run_and_report(const Call *call, char *message) {
  return tw_map_weights(call->kernel, NULL, message) ?: report(call->kernel, run_call(call), message);
}

// Runs the kernel. `constants` comes from tw_bind, or is NULL.
Status tw_call(Kernel *kernel, void *constants, const Tensor *tensors, int32_t count, char *message) {
  int64_t sizes[kernel->size_count + 1];
  void *arguments[kernel->parameter_count + 1];
  arguments[kernel->parameter_count] = sizes;
  Call call = {kernel, arguments, constants};
  Status status = check_call(&call, tensors, count, ALL_TENSORS, message);
  return status == STATUS_OK ? run_and_report(&call, message) : status;
}

// Runs the kernel on plain pointers to dense data, whose shapes follow from `sizes`.
Status tw_call_sized(Kernel *kernel, void *constants, void *const *data, const int64_t *sizes,
                     char *message) {
  Status status = check_size_ranges(kernel, sizes, message);
  if (status != STATUS_OK) return status;
  int count = kernel->parameter_count, extent_count = 0;
  for (int index = 0; index < count; index++) extent_count += kernel->parameters[index].rank;
  int64_t extents[extent_count + 1], *next = extents;
  Tensor tensors[count];
  for (int index = 0; index < count; index++) {
    const Parameter *parameter = &kernel->parameters[index];
    tensors[index] = (Tensor){
        .data = data[index],
        .device_type = DEVICE_CPU,
        .rank = parameter->rank,
        .type = parameter->type,
        .shape = next,
    };
    for (int axis = 0; axis < parameter->rank; axis++) *next++ = evaluate(&parameter->shape[axis], sizes);
  }
  void *arguments[count + 1];
  arguments[count] = (void *)sizes;
  Call call = {kernel, arguments, constants};
  status = check_call(&call, tensors, count, ALL_TENSORS_WITH_SIZES, message);
  return status == STATUS_OK ? run_and_report(&call, message) : status;
}

// Packs the constant inputs into `*constants`, which is NULL after a failure. The other tensors are not read.
Status tw_bind(Kernel *kernel, void **constants, const Tensor *tensors, int32_t count, char *message) {
  void *arguments[kernel->parameter_count + 1];
  arguments[kernel->parameter_count] = NULL;
  Call call = {kernel, arguments, NULL};
  *constants = NULL;
  Status status = check_call(&call, tensors, count, PACKED_TENSORS, message);
  return status == STATUS_OK ? report(kernel, pack_constants(kernel, arguments, constants), message) : status;
}
