; What Python calls. It hands over the addresses of the few CPython functions used here, so that a library
; needs none of Python's symbols. runtime/native.py mirrors the two tables.

@tw_support = constant [8 x ptr] [
  ptr @call_with_arrays, ptr @prepare, ptr @time_runs, ptr @missing_feature,
  ptr @tilewright_free, ptr @tw_free_workspaces, ptr @run_job, ptr @pool
]

%Caller = type {
  ptr,   ; 0: the Kernel
  ptr,   ; 1: its prepared constants, or null
  ptr,   ; 2: each argument's NumPy scalar type
  ptr,   ; 3: numpy.ndarray
  i64,   ; 4: bytes in the header of a Python object, whose last word is its type
  ptr,   ; 5: PyTuple_Size
  ptr,   ; 6: PyTuple_GetItem
  ptr,   ; 7: PyEval_SaveThread
  ptr    ; 8: PyEval_RestoreThread
}

; The fields that follow the header, as NumPy's ABI fixes them.
;               data  ndim  shape  strides  base  dtype  flags
%Array = type { ptr,  i32,  ptr,   ptr,     ptr,  ptr,   i32 }
;               scalar type  kind  letter  byte order
%Dtype = type { ptr,         i8,   i8,     i8 }

; Runs the kernel on a tuple of NumPy arrays, without the GIL. Anything unusual gives status 4, and Python
; then mends or explains it.
define internal i32 @call_with_arrays(ptr %caller.place, ptr %tuple) {
entry:
  %caller = load %Caller, ptr %caller.place
  %kernel = extractvalue %Caller %caller, 0
  %arity = call i32 @arity(ptr %kernel)
  %tensors = alloca %Tensor, i32 %arity
  %pointers = alloca ptr, i32 %arity
  %tuple_size = extractvalue %Caller %caller, 5
  %size = call i64 %tuple_size(ptr %tuple)
  %wanted = zext i32 %arity to i64
  %complete = icmp eq i64 %size, %wanted
  br i1 %complete, label %next, label %unusual
next:
  %index = phi i64 [ 0, %entry ], [ %following, %described ]
  %tuple_item = extractvalue %Caller %caller, 6
  %object = call ptr %tuple_item(ptr %tuple, i64 %index)
  %tensor = getelementptr %Tensor, ptr %tensors, i64 %index
  %position = trunc i64 %index to i32
  %usual = call i1 @describe_array(%Caller %caller, i32 %position, ptr %object, ptr %tensor)
  br i1 %usual, label %described, label %unusual
described:
  %following = add i64 %index, 1
  %more = icmp ult i64 %following, %size
  br i1 %more, label %next, label %check
check:
  %refusal = call i32 @check(ptr %kernel, ptr %tensors, i32 %arity, i1 false, ptr %pointers, ptr null)
  %accepted = icmp eq i32 %refusal, 0
  br i1 %accepted, label %run, label %unusual
run:
  %constants = extractvalue %Caller %caller, 1
  %release_gil = extractvalue %Caller %caller, 7
  %acquire_gil = extractvalue %Caller %caller, 8
  %state = call ptr %release_gil()
  %status = call i32 @run(ptr %kernel, ptr %pointers, ptr %constants)
  call void %acquire_gil(ptr %state)
  ret i32 %status
unusual:
  ret i32 4
}

; Fills the tensor if the object is a dense ndarray of the right type and byte order, writable if an output.
define internal i1 @describe_array(%Caller %caller, i32 %index, ptr %object, ptr %tensor) alwaysinline {
entry:
  %header = extractvalue %Caller %caller, 4
  %fields = getelementptr i8, ptr %object, i64 %header
  %class.place = getelementptr ptr, ptr %fields, i64 -1
  %class = load ptr, ptr %class.place
  %ndarray = extractvalue %Caller %caller, 3
  %is.array = icmp eq ptr %class, %ndarray
  br i1 %is.array, label %read, label %other
read:
  %kernel = extractvalue %Caller %caller, 0
  %parameter = call %Parameter @parameter(ptr %kernel, i32 %index)
  %array = load %Array, ptr %fields
  %dtype.object = extractvalue %Array %array, 5
  %dtype.fields = getelementptr i8, ptr %dtype.object, i64 %header
  %dtype = load %Dtype, ptr %dtype.fields

  %scalar = extractvalue %Dtype %dtype, 0
  %scalars = extractvalue %Caller %caller, 2
  %wanted.place = getelementptr ptr, ptr %scalars, i32 %index
  %wanted = load ptr, ptr %wanted.place
  %same.type = icmp eq ptr %scalar, %wanted
  %order = extractvalue %Dtype %dtype, 3
  %native = icmp ne i8 %order, 62   ; '>'
  %role = extractvalue %Parameter %parameter, 5
  %written = icmp eq i32 %role, 2
  %needed = select i1 %written, i32 u0x401, i32 1   ; WRITEABLE, C_CONTIGUOUS
  %flags = extractvalue %Array %array, 6
  %present = and i32 %flags, %needed
  %permitted = icmp eq i32 %present, %needed
  %right.elements = and i1 %same.type, %native
  %usual = and i1 %right.elements, %permitted

  %data = extractvalue %Array %array, 0
  %ndim = extractvalue %Array %array, 1
  %shape = extractvalue %Array %array, 2
  %type = extractvalue %Parameter %parameter, 4
  %with.data = insertvalue %Tensor { ptr null, i32 1, i32 0, i32 0, i32 0, ptr null, ptr null, i64 0 }, ptr %data, 0
  %with.ndim = insertvalue %Tensor %with.data, i32 %ndim, 3
  %with.type = insertvalue %Tensor %with.ndim, i32 %type, 4
  %whole = insertvalue %Tensor %with.type, ptr %shape, 5
  store %Tensor %whole, ptr %tensor
  ret i1 %usual
other:
  ret i1 false
}
