; Workspaces and prepared constants. A kernel keeps its idle workspaces, so that a call allocates nothing
; and concurrent calls each have their own.

declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)

; A block aligned to 64 bytes, or null. From 512 KiB it is made of whole huge pages, which spare the TLB and map
; evenly onto the L2 cache. The two words before it say what to unmap.
define internal ptr @allocate(i64 %bytes) {
entry:
  %large = icmp uge i64 %bytes, 524288
  %alignment = select i1 %large, i64 2097152, i64 64
  %mask = sub i64 0, %alignment
  %slack = sub i64 %alignment, 1
  %padded = add i64 %bytes, %slack
  %rounded = and i64 %padded, %mask
  %length = add i64 %rounded, %alignment
  %flags = load i32, ptr @private_anonymous
  %mapping = call ptr @mmap(ptr null, i64 %length, i32 3, i32 %flags, i32 -1, i64 0)   ; readable, writable
  %failed = icmp eq ptr %mapping, inttoptr (i64 -1 to ptr)
  br i1 %failed, label %none, label %place
place:
  %beyond = getelementptr i8, ptr %mapping, i64 %alignment
  %block = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 %mask)
  %mapping.note = getelementptr i64, ptr %block, i64 -2
  %length.note = getelementptr i64, ptr %block, i64 -1
  store ptr %mapping, ptr %mapping.note
  store i64 %length, ptr %length.note
  br i1 %large, label %advise, label %done
advise:
  call void @ask_for_huge_pages(ptr %block, i64 %rounded)
  br label %done
done:
  ret ptr %block
none:
  ret ptr null
}

define weak void @tilewright_free(ptr %block) {
entry:
  %nothing = icmp eq ptr %block, null
  br i1 %nothing, label %done, label %unmap
unmap:
  %mapping.note = getelementptr i64, ptr %block, i64 -2
  %length.note = getelementptr i64, ptr %block, i64 -1
  %mapping = load ptr, ptr %mapping.note
  %length = load i64, ptr %length.note
  call i32 @munmap(ptr %mapping, i64 %length)
  br label %done
done:
  ret void
}

; Takes one of the kernel's idle workspaces, or gives null.
define internal ptr @take_idle(ptr %kernel) {
entry:
  br label %look
look:
  %index = phi i64 [ 0, %entry ], [ %next, %skip ]
  %place = getelementptr %Kernel, ptr %kernel, i64 0, i32 8, i64 %index
  %block = atomicrmw xchg ptr %place, ptr null acquire
  %empty = icmp eq ptr %block, null
  br i1 %empty, label %skip, label %done
skip:
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, 8
  br i1 %more, label %look, label %done
done:
  ret ptr %block
}

; A workspace, followed by room for the constants of a call that was not bound.
define internal ptr @borrow_workspace(ptr %kernel) {
entry:
  %idle = call ptr @take_idle(ptr %kernel)
  %none = icmp eq ptr %idle, null
  br i1 %none, label %new, label %reuse
reuse:
  ret ptr %idle
new:
  %workspace.field = getelementptr %Kernel, ptr %kernel, i64 0, i32 3
  %constants.field = getelementptr %Kernel, ptr %kernel, i64 0, i32 4
  %workspace.bytes = load i64, ptr %workspace.field
  %constants.bytes = load i64, ptr %constants.field
  %bytes = add i64 %workspace.bytes, %constants.bytes
  %block = call ptr @allocate(i64 %bytes)
  ret ptr %block
}

define internal void @return_workspace(ptr %kernel, ptr %block) {
entry:
  br label %offer
offer:
  %index = phi i64 [ 0, %entry ], [ %next, %skip ]
  %place = getelementptr %Kernel, ptr %kernel, i64 0, i32 8, i64 %index
  %swap = cmpxchg ptr %place, ptr null, ptr %block release monotonic
  %kept = extractvalue { ptr, i1 } %swap, 1
  br i1 %kept, label %done, label %skip
skip:
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, 8
  br i1 %more, label %offer, label %surplus
surplus:
  call void @tilewright_free(ptr %block)
  br label %done
done:
  ret void
}

define void @tw_free_workspaces(ptr %kernel) {
entry:
  br label %next
next:
  %block = call ptr @take_idle(ptr %kernel)
  call void @tilewright_free(ptr %block)
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %next
done:
  ret void
}
