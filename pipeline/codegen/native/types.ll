; The layouts that kernels and their native support share. Pointers have 64 bits; bytes are little-endian.

; DLPack's DLTensor. Its type (code, bits, lanes) is read as one word.
;                data  device  index  ndim  type  shape  strides  byte offset
%Tensor = type { ptr,  i32,    i32,   i32,  i32,  ptr,   ptr,     i64 }

; What a kernel expects of one argument. `label` reads "A (float32[2, 3])". Roles: 0 input, 1 constant input, 2 output.
;                   label  shape  bytes  ndim  type  role
%Parameter = type { ptr,   ptr,   i64,   i32,  i32,  i32 }

; One instruction-set extension, and where the processor reports it. A list ends with a null name.
;                 name  leaf  subleaf  word  bit  register state that the system must save
%Feature = type { ptr,  i32,  i32,     i32,  i32, i32 }

%Kernel = type {
  ptr,        ; 0: the table of support functions that Python calls
  ptr,        ; 1: tw_kernel
  ptr,        ; 2: tw_setup
  i64,        ; 3: bytes of workspace, a multiple of 64
  i64,        ; 4: bytes of prepared constants
  i32,        ; 5: number of arguments
  ptr,        ; 6: their Parameters
  ptr,        ; 7: the Features needed; set to null once the processor is known to have them
  [8 x ptr]   ; 8: idle workspaces
}
