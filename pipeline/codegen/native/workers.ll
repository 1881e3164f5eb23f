; The life of the pool's workers: started on demand, spinning for 300 microseconds after a job and then asleep,
; forgotten in a forked child, joined when their library is unloaded.

define internal ptr @worker(ptr %number) {
entry:
  %thread = ptrtoint ptr %number to i64
  %slot = getelementptr %Slot, ptr @slots, i64 %thread
  br label %settle
settle:
  %callers.core = load atomic i32, ptr getelementptr (%Job, ptr @job, i64 0, i32 6) monotonic, align 4
  call void @leave_core(i32 %callers.core)
  br label %idle
idle:
  %since = call i64 @nanoseconds()
  br label %look
look:
  %spins = phi i32 [ 0, %idle ], [ %more.spins, %spin ], [ %more.spins, %clock ]
  %word = load atomic i64, ptr %slot monotonic, align 8
  %units = call i64 @units_for(i64 %thread, i64 %word)
  %nothing = icmp eq i64 %units, 0
  br i1 %nothing, label %spin, label %job
job:
  %threads = lshr i64 %word, 48
  call void @work(i64 %thread, i64 %threads)
  br label %idle
spin:
  %more.spins = add i32 %spins, 1
  %yielded = call i1 @spin_once(i32 %more.spins)
  br i1 %yielded, label %running, label %look
running:
  %stop = load atomic i32, ptr @stopping monotonic, align 4
  %go.on = icmp eq i32 %stop, 0
  br i1 %go.on, label %clock, label %exit
clock:
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %since
  %patient = icmp slt i64 %waited, 300000
  br i1 %patient, label %look, label %rest
rest:
  call void @sleep_until_needed(i64 %thread)
  br label %settle
exit:
  ret ptr null
}

; Whoever clears `asleep` rings the bell, once. The worker sets it and then looks for work, the caller deals
; work and then looks at it, each with a fence between: so at least one of them sees the other.
define internal void @sleep_until_needed(i64 %thread) {
entry:
  %slot = getelementptr %Slot, ptr @slots, i64 %thread
  %asleep = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %bell = getelementptr %Slot, ptr %slot, i64 0, i32 3
  store atomic i64 1, ptr %asleep monotonic, align 8
  fence seq_cst
  %word = load atomic i64, ptr %slot monotonic, align 8
  %stop = load atomic i32, ptr @stopping monotonic, align 4
  %units = call i64 @units_for(i64 %thread, i64 %word)
  %has.work = icmp ne i64 %units, 0
  %must.stop = icmp ne i32 %stop, 0
  %needed = or i1 %has.work, %must.stop
  br i1 %needed, label %rouse, label %wait
rouse:
  call void @wake(i64 %thread)
  br label %wait
wait:
  call void @bell_wait(ptr %bell)
  ret void
}

define internal void @wake(i64 %thread) {
entry:
  %asleep = getelementptr %Slot, ptr @slots, i64 %thread, i32 1
  %seen = load atomic i64, ptr %asleep monotonic, align 8
  %awake = icmp eq i64 %seen, 0
  br i1 %awake, label %done, label %clear
clear:
  %was = atomicrmw xchg ptr %asleep, i64 0 monotonic
  %second = icmp eq i64 %was, 0
  br i1 %second, label %done, label %ring
ring:
  %bell = getelementptr %Slot, ptr @slots, i64 %thread, i32 3
  call void @bell_ring(ptr %bell)
  br label %done
done:
  ret void
}

define internal void @wake_workers(i64 %threads) {
entry:
  fence seq_cst
  br label %test
test:
  %thread = phi i64 [ 1, %entry ], [ %next, %one ]
  %more = icmp ult i64 %thread, %threads
  br i1 %more, label %one, label %done
one:
  call void @wake(i64 %thread)
  %next = add i64 %thread, 1
  br label %test
done:
  ret void
}

; Gives the number of threads to use: fewer than wanted if the system refuses more.
define internal i64 @start_workers(i64 %wanted) {
entry:
  br label %test
test:
  %members = load i64, ptr @members
  %enough = icmp uge i64 %members, %wanted
  br i1 %enough, label %done, label %start
start:
  %started = call i1 @start_worker(i64 %members)
  br i1 %started, label %count, label %done
count:
  %more = add i64 %members, 1
  store i64 %more, ptr @members
  br label %test
done:
  %threads = call i64 @llvm.smin.i64(i64 %members, i64 %wanted)
  ret i64 %threads
}

define internal i1 @start_worker(i64 %thread) {
entry:
  %attributes = alloca [16 x i64]
  %watching = load i1, ptr @watching_forks
  br i1 %watching, label %create, label %watch
watch:
  call i32 @pthread_atfork(ptr null, ptr null, ptr @forget_workers)
  store i1 true, ptr @watching_forks
  br label %create
create:
  %handle = getelementptr %Slot, ptr @slots, i64 %thread, i32 2
  %bell = getelementptr %Slot, ptr @slots, i64 %thread, i32 3
  %number = inttoptr i64 %thread to ptr
  call void @bell_init(ptr %bell)
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @worker, ptr %number)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %started = icmp eq i32 %error, 0
  ret i1 %started
}

; A forked child has none of the workers, nor the thread whose job may have been running.
define internal void @forget_workers() {
  %members = load i64, ptr @members
  %end = getelementptr %Slot, ptr null, i64 %members
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset.p0.i64(ptr @slots, i8 0, i64 %bytes, i1 false)
  store i64 1, ptr @members
  store i32 0, ptr @busy
  ret void
}

; The pool stays busy afterwards, so a call made later in the program's exit runs on its own thread.
define void @tw_stop_workers() {
entry:
  %held = atomicrmw xchg ptr @busy, i32 1 acquire
  %free = icmp eq i32 %held, 0
  br i1 %free, label %stop, label %done
stop:
  %members = load i64, ptr @members
  store atomic i32 1, ptr @stopping monotonic, align 4
  call void @wake_workers(i64 %members)
  br label %test
test:
  %thread = phi i64 [ 1, %stop ], [ %next, %join ]
  %more = icmp ult i64 %thread, %members
  br i1 %more, label %join, label %done
join:
  %place = getelementptr %Slot, ptr @slots, i64 %thread, i32 2
  %handle = load ptr, ptr %place
  call i32 @pthread_join(ptr %handle, ptr null)
  %next = add i64 %thread, 1
  br label %test
done:
  ret void
}
