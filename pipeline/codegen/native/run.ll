; Running, binding and timing a kernel on data pointers that are already checked.
;
; A status is 0, or the kernel's faults (1 a gather out of range, 2 a division by zero, 3 both),
; 4 a bad argument, 5 a processor that lacks an instruction, 6 no memory.

; With null constants, they are prepared anew for this call.
define internal i32 @run(ptr %kernel, ptr %pointers, ptr %bound) {
entry:
  %workspace = call ptr @borrow_workspace(ptr %kernel)
  %exhausted = icmp eq ptr %workspace, null
  br i1 %exhausted, label %no.memory, label %choose
choose:
  %unbound = icmp eq ptr %bound, null
  br i1 %unbound, label %setup, label %body
setup:
  %bytes.field = getelementptr %Kernel, ptr %kernel, i64 0, i32 3
  %bytes = load i64, ptr %bytes.field
  %fresh = getelementptr i8, ptr %workspace, i64 %bytes
  %setup.field = getelementptr %Kernel, ptr %kernel, i64 0, i32 2
  %tw_setup = load ptr, ptr %setup.field
  %setup.status = call i32 %tw_setup(ptr %pointers, ptr %workspace, ptr %fresh)
  %ready = icmp eq i32 %setup.status, 0
  br i1 %ready, label %body, label %done
body:
  %constants = phi ptr [ %bound, %choose ], [ %fresh, %setup ]
  %body.field = getelementptr %Kernel, ptr %kernel, i64 0, i32 1
  %tw_kernel = load ptr, ptr %body.field
  %body.status = call i32 %tw_kernel(ptr %pointers, ptr %workspace, ptr %constants)
  br label %done
done:
  %status = phi i32 [ %setup.status, %setup ], [ %body.status, %body ]
  call void @return_workspace(ptr %kernel, ptr %workspace)
  ret i32 %status
no.memory:
  ret i32 6
}

; Prepares the constants in a new block, which is left in `result` on success only.
define internal i32 @prepare(ptr %kernel, ptr %pointers, ptr %result) {
entry:
  %bytes.field = getelementptr %Kernel, ptr %kernel, i64 0, i32 4
  %bytes = load i64, ptr %bytes.field
  %constants = call ptr @allocate(i64 %bytes)
  %no.constants = icmp eq ptr %constants, null
  br i1 %no.constants, label %failed, label %borrow
borrow:
  %workspace = call ptr @borrow_workspace(ptr %kernel)
  %no.workspace = icmp eq ptr %workspace, null
  br i1 %no.workspace, label %failed, label %setup
setup:
  %setup.field = getelementptr %Kernel, ptr %kernel, i64 0, i32 2
  %tw_setup = load ptr, ptr %setup.field
  %setup.status = call i32 %tw_setup(ptr %pointers, ptr %workspace, ptr %constants)
  call void @return_workspace(ptr %kernel, ptr %workspace)
  %fine = icmp eq i32 %setup.status, 0
  br i1 %fine, label %done, label %failed
done:
  store ptr %constants, ptr %result
  ret i32 0
failed:
  %status = phi i32 [ 6, %entry ], [ 6, %borrow ], [ %setup.status, %setup ]
  call void @tilewright_free(ptr %constants)
  ret i32 %status
}

; Times `number` runs, at least one, or those up to the first that fails.
define internal i32 @time_runs(ptr %kernel, ptr %pointers, ptr %constants, i64 %number, ptr %nanoseconds) {
entry:
  %start = call i64 @nanoseconds()
  br label %again
again:
  %runs = phi i64 [ 1, %entry ], [ %next, %again ]
  %status = call i32 @run(ptr %kernel, ptr %pointers, ptr %constants)
  %next = add i64 %runs, 1
  %fine = icmp eq i32 %status, 0
  %unfinished = icmp slt i64 %runs, %number
  %more = and i1 %fine, %unfinished
  br i1 %more, label %again, label %done
done:
  %end = call i64 @nanoseconds()
  %elapsed = sub i64 %end, %start
  store i64 %elapsed, ptr %nanoseconds
  ret i32 %status
}
