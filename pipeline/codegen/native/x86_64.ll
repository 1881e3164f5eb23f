; What the support code needs of an x86-64 processor.

define internal void @relax() alwaysinline {
  call void @llvm.x86.sse2.pause()
  ret void
}

; These two are machine code because llvmlite can assemble only for its own host.
define internal void @cpuid(i32 %leaf, i32 %subleaf, ptr %words) naked noinline prologue <{
  [1 x i8], [3 x i8], [4 x i8], [2 x i8], [7 x i8], [8 x i8], [2 x i8] }> <{
  [1 x i8] c"\53",                        ; push rbx
  [3 x i8] c"\49\89\D0",                  ; mov r8, rdx
  [4 x i8] c"\89\F8\89\F1",               ; mov eax, edi; mov ecx, esi
  [2 x i8] c"\0F\A2",                     ; cpuid
  [7 x i8] c"\41\89\00\41\89\58\04",      ; mov [r8], eax; mov [r8 + 4], ebx
  [8 x i8] c"\41\89\48\08\41\89\50\0C",   ; mov [r8 + 8], ecx; mov [r8 + 12], edx
  [2 x i8] c"\5B\C3" }> {                 ; pop rbx; ret
  unreachable
}

; xor ecx, ecx; xgetbv; ret
define internal i32 @xgetbv() naked noinline prologue [6 x i8] c"\31\C9\0F\01\D0\C3" {
  unreachable
}

define internal i32 @cpuid_word(i32 %leaf, i32 %subleaf, i32 %word) {
  %words = alloca [4 x i32]
  call void @cpuid(i32 %leaf, i32 %subleaf, ptr %words)
  %place = getelementptr i32, ptr %words, i32 %word
  %value = load i32, ptr %place
  ret i32 %value
}

; A word of feature bits: zero if the processor has no such leaf, or the system does not save the registers.
define internal i32 @feature_bits(i32 %leaf, i32 %subleaf, i32 %word, i32 %state) {
entry:
  %first.leaf = and i32 %leaf, u0x80000000
  %last.leaf = call i32 @cpuid_word(i32 %first.leaf, i32 0, i32 0)
  %listed = icmp ule i32 %leaf, %last.leaf
  br i1 %listed, label %registers, label %none
registers:
  %plain = icmp eq i32 %state, 0
  br i1 %plain, label %read, label %xsave
xsave:
  %basic = call i32 @cpuid_word(i32 1, i32 0, i32 2)
  %osxsave = and i32 %basic, u0x8000000
  %can.ask = icmp ne i32 %osxsave, 0
  br i1 %can.ask, label %ask, label %none
ask:
  %saved = call i32 @xgetbv()
  %relevant = and i32 %saved, %state
  %all.saved = icmp eq i32 %relevant, %state
  br i1 %all.saved, label %read, label %none
read:
  %bits = call i32 @cpuid_word(i32 %leaf, i32 %subleaf, i32 %word)
  ret i32 %bits
none:
  ret i32 0
}
