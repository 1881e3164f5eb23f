/* A stand-in for libcuda.so.1. It forwards to driver.py, in the Python process that has loaded it.
 *
 * The real bindings find every driver function through cuGetProcAddress_v2, so little else is exported.
 */
#include <stdint.h>
#include <stdlib.h>

int PyGILState_Ensure(void);
void PyGILState_Release(int state);
void *PyImport_ImportModule(const char *name);
void *PyObject_CallMethod(void *object, const char *method, const char *format, ...);
void *PyLong_AsVoidPtr(void *number);
void PyErr_Print(void);

static void *find_function(const char *name) {
  int state = PyGILState_Ensure();
  void *module = PyImport_ImportModule("tests.support.fake_cuda.driver");
  void *address = module ? PyObject_CallMethod(module, "find_function", "s", name) : NULL;
  if (!address) {
    PyErr_Print();
    abort();
  }
  void *function = PyLong_AsVoidPtr(address);
  PyGILState_Release(state);
  return function;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  int (*get)(const char *, void **, int, uint64_t, int *) = find_function("cuGetProcAddress");
  return get(name, function, version, flags, status);
}

int cuDriverGetVersion(int *version) {
  int (*get)(int *) = find_function("cuDriverGetVersion");
  return get(version);
}
