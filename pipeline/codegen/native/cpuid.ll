; The two x86 instructions that c/processor.c needs and that C can express only as inline assembly. They are
; written as machine code because llvmlite can assemble only for its host, and a library may be cross-compiled.

define void @tw_cpuid(i32 %leaf, i32 %subleaf, ptr %words) naked noinline prologue <{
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
define i32 @tw_read_xcr0() naked noinline prologue [6 x i8] c"\31\C9\0F\01\D0\C3" {
  unreachable
}
