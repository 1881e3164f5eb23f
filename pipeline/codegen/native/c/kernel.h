// The records that the compiler emits for each kernel, and the types that the runtime's files share.
// ../descriptors.py writes these records as LLVM IR, and must agree with this file.
// Pointers have 64 bits on every supported platform.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// These values are public: see runtime/header.h. The two faults are bits, and a kernel may return both.
typedef enum {
  STATUS_OK = 0,
  STATUS_GATHER_OUT_OF_RANGE = 1,
  STATUS_DIVISION_BY_ZERO = 2,
  STATUS_BAD_ARGUMENT = 4,
  STATUS_UNSUPPORTED_CPU = 5,
  STATUS_OUT_OF_MEMORY = 6,
  STATUS_BAD_WEIGHTS = 7,
} Status;

// Inside the runtime, the bits of a status from here up count the step of a plan that faulted, from 1.
enum { STEP_SHIFT = 8 };

// DLPack's DLDataType and DLTensor.
typedef struct {
  uint8_t code, bits;
  uint16_t lanes;
} ElementType;

enum { DEVICE_CPU = 1, DEVICE_CUDA_HOST = 3 };

typedef struct {
  void *data;
  int32_t device_type, device_index;
  int32_t rank;
  ElementType type;
  const int64_t *shape;
  const int64_t *strides;  // in elements; NULL means dense and row-major
  uint64_t byte_offset;
} Tensor;

typedef enum { ROLE_INPUT, ROLE_CONSTANT, ROLE_OUTPUT } Role;

// From ADD on, these are in the order of OPERATIONS in runtime/formula.py.
typedef enum {
  NUMBER,
  SIZE,
  ADD,
  SUBTRACT,
  MULTIPLY,
  FLOOR_DIVIDE,
  MODULO,
  MINIMUM,
  MAXIMUM,
  AT_MOST,
  EQUAL,
} Operation;

// An integer formula over the run-time sizes.
typedef struct Formula {
  Operation operation;
  int64_t value;  // the number, or the index of the size
  const struct Formula *a, *b;
} Formula;

// A run-time size, and the extent that it is read from.
typedef struct {
  const char *name;
  int64_t low, high;  // both included
  int32_t index;      // in the array of sizes that generated code reads
  int32_t parameter;  // NO_PARAMETER if no extent shows the size, so that the caller must state it
  int32_t axis;
} Size;

enum { NO_PARAMETER = -1 };

// What a kernel expects of one argument.
typedef struct {
  const char *label;  // for messages, such as "'A' (float32[2, 3])"
  const Formula *shape;
  int32_t rank;
  ElementType type;
  Role role;
  int32_t updates;   // for an in-place output, the index of its input, and otherwise NO_PARAMETER
  int64_t snapshot;  // where in the workspace that input is copied if it is the output's memory, or -1
} Parameter;

// An instruction-set extension, and where the processor reports it. See Probe in hardware/isa.py.
typedef struct {
  const char *name;
  uint32_t leaf, subleaf, word, bit;
  uint32_t register_state;  // the bits of XCR0 that the operating system must have enabled
} Feature;

// A generated function. `arguments` holds the data pointers, in the order of the kernel's parameters, and then
// a pointer to the run-time sizes.
typedef Status (*KernelFunction)(void *const *arguments, void *workspace, void *constants);

// The generated code of a kernel, and the memory that the code needs.
typedef struct {
  KernelFunction compute;
  KernelFunction pack_constants;  // fills `constants` from the constant inputs
  int64_t workspace_bytes;        // a multiple of 64
  int64_t constants_bytes;        // a multiple of 64
  int64_t spare_bytes;            // of the memory that stands in for empty arguments
} Code;

enum { MAX_IDLE_WORKSPACES = 8 };

typedef struct {
  const struct PythonTable *python_table;  // must come first: runtime/loader.py reads it in every library
  Code code;
  int32_t parameter_count;
  const Parameter *parameters;  // the inputs, then the outputs
  int32_t size_count;
  const Size *sizes;  // in the order in which they are read
  // The extensions that the code needs, ending with a NULL name. Cleared once all have been found.
  _Atomic(const Feature *) unchecked_features;
  _Atomic(void *) idle_workspaces[MAX_IDLE_WORKSPACES];
  // A network has a plan in place of generated functions. Its workspace is the plan's arena, and its packed
  // constants are the weights.
  struct Plan *plan;
} Kernel;

// Space, Place, Step and Plan mirror runtime/plan.py, which explains their fields.
typedef enum { SPACE_NOWHERE, SPACE_ARGUMENT, SPACE_ARENA, SPACE_WEIGHTS } Space;

typedef struct {
  Space space;
  int64_t offset;
} Place;

typedef struct {
  const Kernel *kernel;
  const char *label;
  const Place *operands;
  const int32_t *sizes;  // indices into the network's sizes
  int64_t workspace, constants;
} Step;

typedef struct Plan {
  int32_t step_count;
  const Step *steps;
  const char *weights_file, *weights_header;  // empty, unless the weights are in a file
  int64_t weights_bytes;
  _Atomic(char *) mapped_weights;
} Plan;

// One call whose arguments have been accepted. check.c makes it and run.c runs it, so whatever has to be
// decided from the arguments is decided once and recorded here.
typedef struct {
  Kernel *kernel;
  void **arguments;  // as for a KernelFunction, except that an empty argument is NULL
  void *constants;  // packed earlier by a bind, or NULL to pack them within the call
  int64_t *step_ns;  // if not NULL, receives the time of each step of a plan
} Call;

static inline int64_t *sizes_of(const Call *call) { return call->arguments[call->kernel->parameter_count]; }

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline uint64_t ceil_div(uint64_t a, uint64_t b) { return (a + b - 1) / b; }
