// The entry points for Python, and the only code that knows how CPython and NumPy lay out their objects.
//
// Reading an array's address, shape and flags in Python takes several times as long as a whole call takes
// here. Exported libraries contain this file too, because load_module has no compiler with which to make it.
// The file needs no header or symbol of Python's: runtime/native.py passes in all that depends on the
// interpreter.
//
// Libraries of every format version are called through PythonCaller and PythonTable, so the existing
// fields of both must stay as they are. runtime/native.py mirrors them.

typedef struct PyObject PyObject;

typedef struct {
  Kernel *kernel;
  void *constants;          // packed by a bind, or NULL
  PyObject **scalar_types;  // for each parameter, such as numpy.float32
  PyObject *ndarray_type;
  int64_t object_header_bytes;  // sizeof(PyObject), which differs among builds of CPython
  int64_t (*PyTuple_Size)(PyObject *);
  PyObject *(*PyTuple_GetItem)(PyObject *, int64_t);
  void *(*PyEval_SaveThread)(void);
  void (*PyEval_RestoreThread)(void *);
} PythonCaller;

// The leading fields of NumPy's PyArrayObject_fields and PyArray_Descr, after the object header. NumPy
// compiles these offsets into every extension module, so they are part of its ABI, and are the same in NumPy
// 1 and 2.
typedef struct {
  void *data;
  int rank;
  const int64_t *shape, *strides;
  PyObject *base, *dtype;
  int flags;
} NumpyArray;

typedef struct {
  PyObject *scalar_type;
  char kind, letter, byte_order;
} NumpyDtype;

enum { NUMPY_C_CONTIGUOUS = 0x1, NUMPY_WRITEABLE = 0x400, NUMPY_BIG_ENDIAN = '>' };

static const void *fields_of(const PythonCaller *caller, PyObject *object) {
  return (char *)object + caller->object_header_bytes;
}

// In every build of CPython, an object's type is the last field of its header.
static PyObject *type_of(const PythonCaller *caller, PyObject *object) {
  return ((PyObject *const *)fields_of(caller, object))[-1];
}

// Describes the object as a tensor. Returns false unless the object is exactly a numpy.ndarray, is dense, has
// the parameter's element type in little-endian order, and is writable if the parameter is an output.
static bool read_array(const PythonCaller *caller, int index, PyObject *object, Tensor *tensor) {
  if (type_of(caller, object) != caller->ndarray_type) return false;
  const Parameter *parameter = &caller->kernel->parameters[index];
  const NumpyArray *array = fields_of(caller, object);
  const NumpyDtype *dtype = fields_of(caller, array->dtype);
  int required = NUMPY_C_CONTIGUOUS | (parameter->role == ROLE_OUTPUT ? NUMPY_WRITEABLE : 0);
  if ((array->flags & required) != required) return false;
  if (dtype->scalar_type != caller->scalar_types[index]) return false;
  if (dtype->byte_order == NUMPY_BIG_ENDIAN) return false;
  *tensor = (Tensor){
      .data = array->data,
      .device_type = DEVICE_CPU,
      .rank = array->rank,
      .type = parameter->type,
      .shape = array->shape,
  };
  return true;
}

// Runs the kernel on a tuple of NumPy arrays, and releases the GIL meanwhile. For any other tuple it returns
// STATUS_BAD_ARGUMENT without running, and Python then converts the arguments or explains what is wrong.
static Status call_with_arrays(const PythonCaller *caller, PyObject *tuple) {
  int count = caller->kernel->parameter_count;
  if (caller->PyTuple_Size(tuple) != count) return STATUS_BAD_ARGUMENT;
  Tensor tensors[count];
  for (int index = 0; index < count; index++)
    if (!read_array(caller, index, caller->PyTuple_GetItem(tuple, index), &tensors[index]))
      return STATUS_BAD_ARGUMENT;

  int64_t sizes[caller->kernel->size_count + 1];
  void *arguments[count + 1];
  arguments[count] = sizes;
  Call call = {caller->kernel, arguments, caller->constants};
  if (check_call(&call, tensors, count, ALL_TENSORS, NULL) != STATUS_OK) return STATUS_BAD_ARGUMENT;
  void *thread_state = caller->PyEval_SaveThread();
  Status status = run_call(&call);
  caller->PyEval_RestoreThread(thread_state);
  return status;
}

const struct PythonTable {
  Status (*call_with_arrays)(const PythonCaller *, PyObject *);
  Status (*pack_constants)(Kernel *, void **, void **);
  Status (*time_runs)(Kernel *, void **, void *, int64_t, int64_t *);
  const char *(*missing_feature)(Kernel *);
  void (*free)(void *);
  void (*free_workspaces)(Kernel *);
  ParallelFunction own_pool;
  ParallelFunction *pool_in_use;
  // Only networks use the rest, which a library of format 1 lacks.
  Status (*pack_into)(Kernel *, void **, void *);
  Status (*time_steps)(Kernel *, void **, void *, int64_t *);
  Status (*map_weights)(Kernel *, const char *, char *);
} tw_python_table = {
    call_with_arrays, pack_constants,     time_runs,       missing_feature,
    tilewright_free,  tw_free_workspaces, run_on_own_pool, &pool_in_use,
    pack_into,        time_steps,         tw_map_weights,
};
