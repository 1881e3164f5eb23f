; What the support code needs of Linux.

declare i32 @clock_gettime(i32, ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_getcpu()
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i32 @sem_init(ptr, i32, i32)
declare i32 @sem_post(ptr)
declare i32 @sem_wait(ptr)

@private_anonymous = internal constant i32 u0x22   ; flags of mmap

define internal i64 @nanoseconds() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 1, ptr %time)   ; CLOCK_MONOTONIC
  %second.part = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %second.part
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}

define internal void @ask_for_huge_pages(ptr %start, i64 %bytes) {
  call i32 @madvise(ptr %start, i64 %bytes, i32 14)   ; MADV_HUGEPAGE
  ret void
}

; A bell is a semaphore: ringing it never blocks.
define internal void @bell_init(ptr %bell) {
  call i32 @sem_init(ptr %bell, i32 0, i32 0)
  ret void
}

define internal void @bell_ring(ptr %bell) {
  call i32 @sem_post(ptr %bell)
  ret void
}

define internal void @bell_wait(ptr %bell) {
entry:
  br label %wait
wait:
  %error = call i32 @sem_wait(ptr %bell)
  %interrupted = icmp ne i32 %error, 0
  br i1 %interrupted, label %wait, label %done
done:
  ret void
}

define internal i32 @current_core() {
  %core = call i32 @sched_getcpu()
  ret i32 %core
}

; Linux often wakes a thread on the core of the one that woke it, and takes milliseconds to part them.
; Forbidding that core for a moment moves the thread now, and leaves it free to run anywhere afterwards.
define internal void @leave_core(i32 %core) {
entry:
  %allowed = alloca [128 x i8], align 8
  %here = call i32 @current_core()
  %shared = icmp eq i32 %here, %core
  %in.mask = icmp ult i32 %core, 1024
  %crowded = and i1 %shared, %in.mask
  br i1 %crowded, label %ask, label %done
ask:
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %allowed)
  %known = icmp eq i32 %error, 0
  br i1 %known, label %move, label %done
move:
  %byte = lshr i32 %core, 3
  %place = getelementptr i8, ptr %allowed, i32 %byte
  %low = trunc i32 %core to i8
  %position = and i8 %low, 7
  %bit = shl i8 1, %position
  %others = xor i8 %bit, -1
  %with = load i8, ptr %place
  %without = and i8 %with, %others
  store i8 %without, ptr %place
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  store i8 %with, ptr %place
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  br label %done
done:
  ret void
}
