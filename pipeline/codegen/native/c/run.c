// Runs generated code on arguments that have been checked. No other file calls a kernel's functions.

static Status run_call(const Call *call) {
  const Code *code = &call->kernel->code;
  char *workspace = acquire_workspace(call->kernel);
  if (!workspace) return STATUS_OUT_OF_MEMORY;
  Status status = STATUS_OK;
  void *constants = call->constants;
  if (!constants) {
    constants = workspace + code->workspace_bytes;
    status = code->pack_constants(call->arguments, workspace, constants);
  }
  if (status == STATUS_OK) status = code->compute(call->arguments, workspace, constants);
  release_workspace(call->kernel, workspace);
  return status;
}

// Packs the constant inputs into a new block. On success, `*result` is that block and the caller must free
// it.
static Status pack_constants(Kernel *kernel, void **arguments, void **result) {
  void *constants = allocate(kernel->code.constants_bytes);
  void *workspace = constants ? acquire_workspace(kernel) : NULL;
  Status status = STATUS_OUT_OF_MEMORY;
  if (workspace) {
    status = kernel->code.pack_constants(arguments, workspace, constants);
    release_workspace(kernel, workspace);
  }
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
