// Runs the plan of a network: one kernel after another, on operands whose places the compiler has fixed.

static void *address_of(Place place, void *const *arguments, char *arena, char *weights) {
  switch (place.space) {
    case SPACE_ARGUMENT: return arguments[place.offset];
    case SPACE_ARENA: return arena + place.offset;
    case SPACE_WEIGHTS: return weights + place.offset;
    default: return NULL;
  }
}

static Status run_step(const Step *step, void *const *arguments, const int64_t *sizes, char *arena,
                       char *weights) {
  const Kernel *kernel = step->kernel;
  void *operands[kernel->parameter_count + 1];
  int64_t own_sizes[kernel->size_count + 1];
  for (int index = 0; index < kernel->parameter_count; index++)
    operands[index] = address_of(step->operands[index], arguments, arena, weights);
  for (int index = 0; index < kernel->size_count; index++) own_sizes[index] = sizes[step->sizes[index]];
  operands[kernel->parameter_count] = own_sizes;
  return kernel->code.compute(operands, arena + step->workspace, weights + step->constants);
}

// Stops at the first step that faults, and adds that step's number to the status.
static Status run_plan(const Call *call, void *const *arguments, char *arena) {
  const Plan *plan = call->kernel->plan;
  char *weights = call->constants ?: atomic_load_explicit(&plan->mapped_weights, memory_order_acquire);
  Status status = STATUS_OK;
  keep_workers_awake(+1);
  for (int index = 0; index < plan->step_count && status == STATUS_OK; index++) {
    int64_t start = call->step_ns ? now_ns() : 0;
    status = run_step(&plan->steps[index], arguments, sizes_of(call), arena, weights);
    if (call->step_ns) call->step_ns[index] = now_ns() - start;
    if (status != STATUS_OK) status |= (index + 1) << STEP_SHIFT;
  }
  keep_workers_awake(-1);
  return status;
}
