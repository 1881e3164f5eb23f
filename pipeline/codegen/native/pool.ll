; The thread pool.
;
; A job's indices are cut into one contiguous block a thread, the caller being thread 0. A thread works through
; its own block from the front, so that it meets the same data in every call, then takes from the back of the
; others'. Work changes hands only by a compare-and-swap on a block's word, and the job is over when all of its
; work is done, whoever did it. So a worker that is asleep or descheduled, and took nothing, delays nobody.
;
; A word is `threads << 48 | end << 24 | begin`, in units of `grain` indices. It names the job's thread count so
; that a worker left over from a wider job cannot join a narrower one. The job's other fields are read only
; after a claim, which keeps the job from ending.

; Each slot has cache lines of its own.
;              word  asleep  pthread  bell
%Slot = type { i64,  i64,    ptr,     [29 x i64] }
;             task  context  count  grain  units left  status  caller's core
%Job = type { ptr,  ptr,     i64,   i64,   i64,        i32,    i32,  [10 x i64] }

@slots = internal global [1024 x %Slot] zeroinitializer, align 128
@job = internal global %Job zeroinitializer, align 128
@busy = internal global i32 0, align 128     ; held by the caller whose job is running
@members = internal global i64 1             ; the caller and the workers started so far
@watching_forks = internal global i1 false
@stopping = internal global i32 0, align 128
@pool = internal global ptr @run_job         ; a loader may point this at another library's pool

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @sched_yield()

; Weak, so that all the libraries linked into one program use one pool.
define weak i32 @tw_parallel(ptr %task, ptr %context, i64 %count, i32 %threads) {
  %pool = load ptr, ptr @pool
  %status = tail call i32 %pool(ptr %task, ptr %context, i64 %count, i32 %threads)
  ret i32 %status
}

define internal i32 @run_job(ptr %task, ptr %context, i64 %count, i32 %asked) {
entry:
  %asked.wide = sext i32 %asked to i64
  %useful = call i64 @llvm.smin.i64(i64 %asked.wide, i64 %count)
  %wanted = call i64 @llvm.smin.i64(i64 %useful, i64 1024)
  %several = icmp sgt i64 %wanted, 1
  br i1 %several, label %lock, label %alone
lock:
  %held = atomicrmw xchg ptr @busy, i32 1 acquire
  %free = icmp eq i32 %held, 0
  br i1 %free, label %start, label %alone
alone:
  %own.status = call i32 @run_indices(ptr %task, ptr %context, i64 0, i64 %count, i32 0)
  ret i32 %own.status
start:
  %threads = call i64 @start_workers(i64 %wanted)
  %coarse = lshr i64 %count, 23
  %grain = add i64 %coarse, 1
  %rounded = add i64 %count, %coarse
  %units = udiv i64 %rounded, %grain
  %core = call i32 @current_core()
  store ptr %task, ptr @job
  store ptr %context, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  store i64 %count, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  store i64 %grain, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  store i64 %units, ptr getelementptr (%Job, ptr @job, i64 0, i32 4)
  store i32 0, ptr getelementptr (%Job, ptr @job, i64 0, i32 5)
  store atomic i32 %core, ptr getelementptr (%Job, ptr @job, i64 0, i32 6) monotonic, align 4
  call void @deal(i64 %units, i64 %threads)
  call void @wake_workers(i64 %threads)
  call void @work(i64 0, i64 %threads)
  br label %wait
wait:
  %spins = phi i32 [ 0, %start ], [ %more.spins, %spin ]
  %left = load atomic i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 4) acquire, align 8
  %over = icmp eq i64 %left, 0
  br i1 %over, label %finish, label %spin
spin:
  %more.spins = add i32 %spins, 1
  call i1 @spin_once(i32 %more.spins)
  br label %wait
finish:
  %status = load i32, ptr getelementptr (%Job, ptr @job, i64 0, i32 5)
  store atomic i32 0, ptr @busy release, align 4
  ret i32 %status
}

define internal i32 @run_indices(ptr %task, ptr %context, i64 %begin, i64 %end, i32 %thread) {
entry:
  br label %test
test:
  %index = phi i64 [ %begin, %entry ], [ %next, %run ]
  %status = phi i32 [ 0, %entry ], [ %merged, %run ]
  %more = icmp slt i64 %index, %end
  br i1 %more, label %run, label %done
run:
  %result = call i32 %task(ptr %context, i64 %index, i32 %thread)
  %merged = or i32 %status, %result
  %next = add i64 %index, 1
  br label %test
done:
  ret i32 %status
}

; Publishes each thread's block.
define internal void @deal(i64 %units, i64 %threads) {
entry:
  %tag = shl i64 %threads, 48
  br label %block
block:
  %thread = phi i64 [ 0, %entry ], [ %next, %block ]
  %begin = phi i64 [ 0, %entry ], [ %end, %block ]
  %next = add i64 %thread, 1
  %scaled = mul i64 %units, %next
  %end = udiv i64 %scaled, %threads
  %high = shl i64 %end, 24
  %range = or i64 %high, %begin
  %word = or i64 %range, %tag
  %slot = getelementptr %Slot, ptr @slots, i64 %thread
  store atomic i64 %word, ptr %slot release, align 8
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %block, label %done
done:
  ret void
}

; Empties the thread's own block, then each of the others.
define internal void @work(i64 %thread, i64 %threads) {
entry:
  br label %block
block:
  %owner = phi i64 [ %thread, %entry ], [ %next, %block ]
  call void @drain(i64 %thread, i64 %owner)
  %after = add i64 %owner, 1
  %wraps = icmp eq i64 %after, %threads
  %next = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %next, %thread
  br i1 %round, label %done, label %block
done:
  ret void
}

; Claims and runs an eighth of what is left of a block at a time: few claims, and small ones towards the end.
define internal void @drain(i64 %thread, i64 %owner) {
entry:
  %slot = getelementptr %Slot, ptr @slots, i64 %owner
  %own = icmp eq i64 %thread, %owner
  br label %look
look:
  %finished = phi i64 [ 0, %entry ], [ %finished, %claim ], [ %more.finished, %run ]
  %word = load atomic i64, ptr %slot monotonic, align 8
  %left = call i64 @units_for(i64 %thread, i64 %word)
  %empty = icmp eq i64 %left, 0
  br i1 %empty, label %leave, label %claim
claim:
  %rounded = add i64 %left, 7
  %share = lshr i64 %rounded, 3
  %share.high = shl i64 %share, 24
  %from.front = add i64 %word, %share
  %from.back = sub i64 %word, %share.high
  %rest = select i1 %own, i64 %from.front, i64 %from.back
  %swap = cmpxchg ptr %slot, i64 %word, i64 %rest acquire monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  %begin = and i64 %word, u0xFFFFFF
  %kept = sub i64 %left, %share
  %skipped = select i1 %own, i64 0, i64 %kept
  %first = add i64 %begin, %skipped
  call void @run_units(i64 %first, i64 %share, i64 %thread)
  %more.finished = add i64 %finished, %share
  br label %look
leave:
  %idle = icmp eq i64 %finished, 0
  br i1 %idle, label %done, label %report
report:
  atomicrmw sub ptr getelementptr (%Job, ptr @job, i64 0, i32 4), i64 %finished release
  br label %done
done:
  ret void
}

; How many units of a block's word the thread may take.
define internal i64 @units_for(i64 %thread, i64 %word) alwaysinline {
  %begin = and i64 %word, u0xFFFFFF
  %high = lshr i64 %word, 24
  %end = and i64 %high, u0xFFFFFF
  %threads = lshr i64 %word, 48
  %invited = icmp ult i64 %thread, %threads
  %left = sub i64 %end, %begin
  %units = select i1 %invited, i64 %left, i64 0
  ret i64 %units
}

define internal void @run_units(i64 %first, i64 %units, i64 %thread) {
entry:
  %task = load ptr, ptr @job
  %context = load ptr, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  %count = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  %grain = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  %begin = mul i64 %first, %grain
  %length = mul i64 %units, %grain
  %rounded.end = add i64 %begin, %length
  %end = call i64 @llvm.smin.i64(i64 %rounded.end, i64 %count)
  %number = trunc i64 %thread to i32
  %status = call i32 @run_indices(ptr %task, ptr %context, i64 %begin, i64 %end, i32 %number)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %done, label %fault
fault:
  atomicrmw or ptr getelementptr (%Job, ptr @job, i64 0, i32 5), i32 %status monotonic
  br label %done
done:
  ret void
}

; One turn of a wait. Every 128th yields, and says so: the thread that is waited for may be on this core.
define internal i1 @spin_once(i32 %spins) {
entry:
  call void @relax()
  %phase = and i32 %spins, 127
  %due = icmp eq i32 %phase, 0
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret i1 %due
}
