; C's fmod for the type $T, exactly: NVPTX expands `frem` to a - trunc(a / b) * b, which rounds.
; It doubles the divisor up to the dividend, and subtracts it on the way back down, where no step rounds.
define internal $T @fmod.$T($T %a, $T %b) {
entry:
  %size = call $T @llvm.fabs($T %a)
  %unit = call $T @llvm.fabs($T %b)
  %finite = fcmp olt $T %size, 0x7FF0000000000000
  %divides = fcmp ogt $T %unit, 0.0
  %defined = and i1 %finite, %divides
  br i1 %defined, label %up, label %undefined
up:
  %multiple = phi $T [%unit, %entry], [%twice, %up]
  %twice = fmul $T %multiple, 2.0
  %fits = fcmp ole $T %twice, %size
  br i1 %fits, label %up, label %down
down:
  %step = phi $T [%multiple, %up], [%half, %down]
  %rest = phi $T [%size, %up], [%left, %down]
  %less = fsub $T %rest, %step
  %takes = fcmp oge $T %rest, %step
  %left = select i1 %takes, $T %less, $T %rest
  %half = fmul $T %step, 0.5
  %again = fcmp ogt $T %step, %unit
  br i1 %again, label %down, label %end
end:
  %signed = call $T @llvm.copysign($T %left, $T %a)
  ret $T %signed
undefined:
  ret $T 0x7FF8000000000000
}
