; What the support code needs of an AArch64 processor.

define internal void @relax() alwaysinline {
  call void @llvm.aarch64.isb(i32 15)   ; `yield` takes no time on most cores
  ret void
}

{% if system == "linux" %}
declare i64 @getauxval(i64)

; A word of feature bits. The leaf is AT_HWCAP or AT_HWCAP2.
define internal i32 @feature_bits(i32 %leaf, i32 %subleaf, i32 %word, i32 %state) {
  %key = zext i32 %leaf to i64
  %all = call i64 @getauxval(i64 %key)
  %bits = trunc i64 %all to i32
  ret i32 %bits
}
{% else %}
; What every Apple chip has, in the numbering of Linux's AT_HWCAP: neon, lse, fullfp16 and dotprod.
define internal i32 @feature_bits(i32 %leaf, i32 %subleaf, i32 %word, i32 %state) {
  %first = icmp eq i32 %leaf, 16
  %bits = select i1 %first, i32 u0x100502, i32 0
  ret i32 %bits
}
{% endif %}
