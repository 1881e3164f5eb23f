// Runs generated code on arguments that have been checked. Only this file and plan.c call that code.

// Generated code may read the first row of an empty argument, in a masked load or a failed gather, so spare
// memory stands in for empty arguments.
static void replace_empty_arguments(const Call *call, char *workspace, void **arguments) {
  const Code *code = &call->kernel->code;
  int count = call->kernel->parameter_count;
  char *spare = workspace + code->workspace_bytes + code->constants_bytes;
  for (int index = 0; index < count; index++) arguments[index] = call->arguments[index] ?: spare;
  arguments[count] = call->arguments[count];
}

// Generated code assumes that an in-place output already holds the values of its input. Code that reads the
// input while it writes the output also needs the two to be separate memory.
static void prepare_updates(const Call *call, char *workspace, void **arguments) {
  for (int index = 0; index < call->kernel->parameter_count; index++) {
    const Parameter *parameter = &call->kernel->parameters[index];
    if (parameter->updates == NO_PARAMETER) continue;
    void *output = arguments[index], **input = &arguments[parameter->updates];
    int64_t bytes = argument_bytes(parameter, sizes_of(call));
    if (output != *input)
      memcpy(output, *input, bytes);
    else if (parameter->snapshot >= 0)
      *input = memcpy(workspace + parameter->snapshot, output, bytes);
  }
}

static Status run_kernel(const Call *call, void *const *arguments, char *workspace) {
  const Code *code = &call->kernel->code;
  if (call->constants) return code->compute(arguments, workspace, call->constants);
  void *constants = workspace + code->workspace_bytes;
  return code->pack_constants(arguments, workspace, constants) ?: code->compute(arguments, workspace, constants);
}

static Status run_call(const Call *call) {
  char *workspace = acquire_workspace(call->kernel);
  if (!workspace) return STATUS_OUT_OF_MEMORY;
  void *arguments[call->kernel->parameter_count + 1];
  replace_empty_arguments(call, workspace, arguments);
  prepare_updates(call, workspace, arguments);
  Status status = (call->kernel->plan ? run_plan : run_kernel)(call, arguments, workspace);
  release_workspace(call->kernel, workspace);
  return status;
}

static Status pack_into(Kernel *kernel, void **arguments, void *constants) {
  void *workspace = acquire_workspace(kernel);
  if (!workspace) return STATUS_OUT_OF_MEMORY;
  void *readable[kernel->parameter_count + 1];
  replace_empty_arguments(&(Call){kernel, arguments}, workspace, readable);
  Status status = kernel->code.pack_constants(readable, workspace, constants);
  release_workspace(kernel, workspace);
  return status;
}

// Packs the constant inputs into a new block. On success, `*result` is that block and the caller must free
// it.
static Status pack_constants(Kernel *kernel, void **arguments, void **result) {
  void *constants = allocate(kernel->code.constants_bytes, 0);
  Status status = constants ? pack_into(kernel, arguments, constants) : STATUS_OUT_OF_MEMORY;
  if (status == STATUS_OK)
    *result = constants;
  else
    tilewright_free(constants);
  return status;
}

// Times `number` runs together. It runs at least once, and stops at the first run that fails.
static Status time_runs(Kernel *kernel, void **arguments, void *constants, int64_t number,
                        int64_t *elapsed_ns) {
  Call call = {kernel, arguments, constants};
  int64_t start = now_ns();
  Status status;
  do status = run_call(&call);
  while (status == STATUS_OK && --number > 0);
  *elapsed_ns = now_ns() - start;
  return status;
}

static Status time_steps(Kernel *kernel, void **arguments, void *weights, int64_t *step_ns) {
  return run_call(&(Call){kernel, arguments, weights, step_ns});
}
