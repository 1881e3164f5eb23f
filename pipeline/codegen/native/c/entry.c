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

static Status report(Status status, char *message) {
  return status == STATUS_OK ? status : FAIL(status, message, "%s", describe_failure(status));
}

// Runs the kernel. `constants` comes from tw_bind, or is NULL.
Status tw_call(Kernel *kernel, void *constants, const Tensor *tensors, int32_t count, char *message) {
  void *arguments[kernel->parameter_count];
  Call call = {kernel, arguments, constants};
  Status status = check_call(&call, tensors, count, ALL_TENSORS, message);
  return status == STATUS_OK ? report(run_call(&call), message) : status;
}

// Packs the constant inputs into `*constants`, which is NULL after a failure. The other tensors are not read.
Status tw_bind(Kernel *kernel, void **constants, const Tensor *tensors, int32_t count, char *message) {
  void *arguments[kernel->parameter_count];
  Call call = {kernel, arguments, NULL};
  *constants = NULL;
  Status status = check_call(&call, tensors, count, CONSTANT_TENSORS, message);
  return status == STATUS_OK ? report(pack_constants(kernel, arguments, constants), message) : status;
}
