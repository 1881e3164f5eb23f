; Runs one launch of a CUDA kernel on the host: block after block, with one fiber for each thread of a block.
; A fiber runs until it reaches a barrier or its end. Each thread therefore gets as far ahead of the others as
; a GPU could ever let it, so a missing barrier gives a wrong result. Odd blocks run their threads in reverse
; order, which exposes races in the other direction.
;
; A fiber's memory starts with its ucontext_t, whose stack and link the caller has set.

declare i32 @getcontext(ptr)
declare void @makecontext(ptr, ptr, i32, ...)
declare i32 @swapcontext(ptr, ptr)

@host.block = internal global i64 0
@host.thread = internal global i64 0
@host.fiber = internal global ptr null
@host.scheduler = internal global ptr null
@host.waiting = internal global i64 0

define internal void @host.barrier() noinline {
  %waiting = load i64, ptr @host.waiting
  %more = add i64 %waiting, 1
  store i64 %more, ptr @host.waiting
  %fiber = load ptr, ptr @host.fiber
  %scheduler = load ptr, ptr @host.scheduler
  call i32 @swapcontext(ptr %fiber, ptr %scheduler)
  ret void
}

; Initialises a fiber's context. `host_launch` then restarts the fiber for every block.
define void @host_capture(ptr %fiber) {
  call i32 @getcontext(ptr %fiber)
  ret void
}

; Runs each thread of the block up to its next barrier or its end, and returns how many now wait at a barrier.
; A kernel without barriers gets no fibers, and each of its threads is a plain call.
define internal i64 @host.run_threads(ptr %kernel, i64 %threads, i1 %reverse, ptr %fibers, i64 %stride, i1 %first) {
entry:
  store i64 0, ptr @host.waiting
  %last = sub i64 %threads, 1
  %plain = icmp eq ptr %fibers, null
  br label %each
each:
  %number = phi i64 [0, %entry], [%next, %done]
  %opposite = sub i64 %last, %number
  %thread = select i1 %reverse, i64 %opposite, i64 %number
  store i64 %thread, ptr @host.thread
  br i1 %plain, label %call, label %find
call:
  call void %kernel()
  br label %done
find:
  %offset = mul i64 %thread, %stride
  %fiber = getelementptr i8, ptr %fibers, i64 %offset
  store ptr %fiber, ptr @host.fiber
  br i1 %first, label %start, label %resume
start:
  call void (ptr, ptr, i32, ...) @makecontext(ptr %fiber, ptr %kernel, i32 0)
  br label %resume
resume:
  %scheduler = load ptr, ptr @host.scheduler
  call i32 @swapcontext(ptr %scheduler, ptr %fiber)
  br label %done
done:
  %next = add i64 %number, 1
  %again = icmp slt i64 %next, %threads
  br i1 %again, label %each, label %end
end:
  %waiting = load i64, ptr @host.waiting
  ret i64 %waiting
}

; Returns 1 if some threads of a block ended while others waited at a barrier, and else 0.
define i32 @host_launch(ptr %kernel, ptr %poison, i64 %blocks, i64 %threads, ptr %scheduler, ptr %fibers, i64 %stride) {
entry:
  store ptr %scheduler, ptr @host.scheduler
  br label %block
block:
  %number = phi i64 [0, %entry], [%next, %finished]
  store i64 %number, ptr @host.block
  %reverse = trunc i64 %number to i1
  call void %poison()
  br label %round
round:
  %first = phi i1 [true, %block], [false, %round]
  %waiting = call i64 @host.run_threads(ptr %kernel, i64 %threads, i1 %reverse, ptr %fibers, i64 %stride, i1 %first)
  %all = icmp eq i64 %waiting, %threads
  br i1 %all, label %round, label %not_all
not_all:
  %none = icmp eq i64 %waiting, 0
  br i1 %none, label %finished, label %diverged
finished:
  %next = add i64 %number, 1
  %again = icmp slt i64 %next, %blocks
  br i1 %again, label %block, label %end
diverged:
  ret i32 1
end:
  ret i32 0
}

@host_extents = global [6 x i64] zeroinitializer  ; the grid's x, y and z, then the block's
; llvmlite reserves no room for the global offset table that follows the data. This alignment leaves some.
@host_arguments = global ptr null, align 4096

; Converts the linear index in `counter` to the coordinate along `host_extents[axis]`. `start` is 0 for a
; block's index and 3 for a thread's.
define internal i32 @host.coordinate(ptr %counter, i64 %start, i64 %axis) {
entry:
  %linear = load i64, ptr %counter
  br label %divide
divide:
  %place = phi i64 [%start, %entry], [%next, %divide]
  %rest = phi i64 [%linear, %entry], [%quotient, %divide]
  %slot = getelementptr i64, ptr @host_extents, i64 %place
  %extent = load i64, ptr %slot
  %quotient = udiv i64 %rest, %extent
  %next = add i64 %place, 1
  %found = icmp eq i64 %place, %axis
  br i1 %found, label %end, label %divide
end:
  %remainder = urem i64 %rest, %extent
  %result = trunc i64 %remainder to i32
  ret i32 %result
}
