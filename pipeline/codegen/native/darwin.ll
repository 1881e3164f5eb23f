; What the support code needs of macOS, which offers no say over cores or page sizes.

declare i64 @clock_gettime_nsec_np(i32)
declare ptr @dispatch_semaphore_create(i64)
declare i64 @dispatch_semaphore_signal(ptr)
declare i64 @dispatch_semaphore_wait(ptr, i64)

@private_anonymous = internal constant i32 u0x1002   ; flags of mmap

define internal i64 @nanoseconds() {
  %now = call i64 @clock_gettime_nsec_np(i32 8)   ; CLOCK_UPTIME_RAW
  ret i64 %now
}

define internal void @ask_for_huge_pages(ptr %start, i64 %bytes) {
  ret void
}

define internal void @bell_init(ptr %bell) {
  %semaphore = call ptr @dispatch_semaphore_create(i64 0)
  store ptr %semaphore, ptr %bell
  ret void
}

define internal void @bell_ring(ptr %bell) {
  %semaphore = load ptr, ptr %bell
  call i64 @dispatch_semaphore_signal(ptr %semaphore)
  ret void
}

define internal void @bell_wait(ptr %bell) {
  %semaphore = load ptr, ptr %bell
  call i64 @dispatch_semaphore_wait(ptr %semaphore, i64 -1)   ; DISPATCH_TIME_FOREVER
  ret void
}

define internal i32 @current_core() {
  ret i32 -1
}

define internal void @leave_core(i32 %core) {
  ret void
}
