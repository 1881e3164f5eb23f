; The one calling convention: an array of DLPack tensors in, a status out (see run.ll), and on failure a
; message in the caller's buffer of 256 bytes, which may be null.

declare i32 @snprintf(ptr, i64, ptr, ...)
declare i32 @memcmp(ptr, ptr, i64)

@bad.count = private constant {{ "the kernel takes %d tensors, but was given %d" | c_string }}
@bad.argument = private constant {{ "argument %s %s" | c_string }}
@bad.overlap = private constant {{ "argument %s is an output, and overlaps argument %s" | c_string }}
@bad.cpu = private constant {{ "this processor lacks %s, which the kernel was compiled for" | c_string }}
@wrong.device = private constant {{ "is not on the CPU" | c_string }}
@wrong.type = private constant {{ "was given another element type" | c_string }}
@wrong.shape = private constant {{ "was given another shape" | c_string }}
@wrong.strides = private constant {{ "is not dense and row-major" | c_string }}
@wrong.address = private constant {{ "is null, or not aligned to its element" | c_string }}
@plain = private constant {{ "%s" | c_string }}
@fault.gather = private constant {{ "a gather's index is out of range" | c_string }}
@fault.division = private constant {{ "an integer was divided by zero" | c_string }}
@fault.both = private constant {{ "a gather's index is out of range and an integer was divided by zero" | c_string }}
@fault.memory = private constant {{ "there is no memory for the kernel's workspace" | c_string }}

define i32 @tw_call(ptr %kernel, ptr %constants, ptr %tensors, i32 %count, ptr %message) {
entry:
  %arity = call i32 @arity(ptr %kernel)
  %pointers = alloca ptr, i32 %arity
  %refusal = call i32 @check(ptr %kernel, ptr %tensors, i32 %count, i1 false, ptr %pointers, ptr %message)
  %accepted = icmp eq i32 %refusal, 0
  br i1 %accepted, label %run, label %refuse
run:
  %status = call i32 @run(ptr %kernel, ptr %pointers, ptr %constants)
  call void @explain(i32 %status, ptr %message)
  ret i32 %status
refuse:
  ret i32 %refusal
}

; Of the tensors, only the constant inputs are looked at.
define i32 @tw_bind(ptr %kernel, ptr %result, ptr %tensors, i32 %count, ptr %message) {
entry:
  %arity = call i32 @arity(ptr %kernel)
  %pointers = alloca ptr, i32 %arity
  store ptr null, ptr %result
  %refusal = call i32 @check(ptr %kernel, ptr %tensors, i32 %count, i1 true, ptr %pointers, ptr %message)
  %accepted = icmp eq i32 %refusal, 0
  br i1 %accepted, label %prepare, label %refuse
prepare:
  %status = call i32 @prepare(ptr %kernel, ptr %pointers, ptr %result)
  call void @explain(i32 %status, ptr %message)
  ret i32 %status
refuse:
  ret i32 %refusal
}

define internal i32 @arity(ptr %kernel) alwaysinline {
  %field = getelementptr %Kernel, ptr %kernel, i64 0, i32 5
  %arity = load i32, ptr %field
  ret i32 %arity
}

define internal %Parameter @parameter(ptr %kernel, i32 %index) alwaysinline {
  %field = getelementptr %Kernel, ptr %kernel, i64 0, i32 6
  %all = load ptr, ptr %field
  %place = getelementptr %Parameter, ptr %all, i32 %index
  %parameter = load %Parameter, ptr %place
  ret %Parameter %parameter
}

define internal i64 @room(ptr %message) alwaysinline {
  %unwanted = icmp eq ptr %message, null
  %room = select i1 %unwanted, i64 0, i64 256
  ret i64 %room
}

define internal void @explain(i32 %status, ptr %message) {
entry:
  switch i32 %status, label %write [ i32 0, label %done
                                     i32 2, label %division
                                     i32 3, label %both
                                     i32 6, label %memory ]
division:
  br label %write
both:
  br label %write
memory:
  br label %write
write:
  %text = phi ptr [ @fault.gather, %entry ], [ @fault.division, %division ], [ @fault.both, %both ],
                  [ @fault.memory, %memory ]
  %room = call i64 @room(ptr %message)
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %message, i64 %room, ptr @plain, ptr %text)
  br label %done
done:
  ret void
}

; Checks the processor and the tensors, and fills `pointers` with their data.
define internal i32 @check(ptr %kernel, ptr %tensors, i32 %count, i1 %constants.only, ptr %pointers, ptr %message) {
entry:
  %room = call i64 @room(ptr %message)
  %lacking = call ptr @missing_feature(ptr %kernel)
  %capable = icmp eq ptr %lacking, null
  br i1 %capable, label %count.them, label %refuse.cpu
count.them:
  %arity = call i32 @arity(ptr %kernel)
  %absent = icmp eq ptr %tensors, null
  %given = select i1 %absent, i32 0, i32 %count
  %complete = icmp eq i32 %given, %arity
  br i1 %complete, label %next, label %refuse.count
next:
  %index = phi i32 [ 0, %count.them ], [ %following, %accept ]
  %parameter = call %Parameter @parameter(ptr %kernel, i32 %index)
  %label = extractvalue %Parameter %parameter, 0
  %role = extractvalue %Parameter %parameter, 5
  %varies = icmp ne i32 %role, 1
  %ignored = and i1 %varies, %constants.only
  br i1 %ignored, label %accept, label %inspect
inspect:
  %tensor.place = getelementptr %Tensor, ptr %tensors, i32 %index
  %tensor = load %Tensor, ptr %tensor.place
  %base = extractvalue %Tensor %tensor, 0
  %offset = extractvalue %Tensor %tensor, 7
  %data = getelementptr i8, ptr %base, i64 %offset
  %flaw = call ptr @flaw(%Parameter %parameter, %Tensor %tensor, ptr %data)
  %sound = icmp eq ptr %flaw, null
  br i1 %sound, label %role.test, label %refuse.tensor
role.test:
  %written = icmp eq i32 %role, 2
  br i1 %written, label %output, label %accept
output:
  %bytes = extractvalue %Parameter %parameter, 2
  %other = call ptr @overlapped(ptr %kernel, ptr %pointers, i32 %index, ptr %data, i64 %bytes)
  %apart = icmp eq ptr %other, null
  br i1 %apart, label %accept, label %refuse.overlap
accept:
  %pointer = phi ptr [ null, %next ], [ %data, %role.test ], [ %data, %output ]
  %pointer.place = getelementptr ptr, ptr %pointers, i32 %index
  store ptr %pointer, ptr %pointer.place
  %following = add i32 %index, 1
  %more = icmp ult i32 %following, %arity
  br i1 %more, label %next, label %done
done:
  ret i32 0
refuse.cpu:
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %message, i64 %room, ptr @bad.cpu, ptr %lacking)
  ret i32 5
refuse.count:
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %message, i64 %room, ptr @bad.count, i32 %arity, i32 %given)
  ret i32 4
refuse.tensor:
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %message, i64 %room, ptr @bad.argument, ptr %label, ptr %flaw)
  ret i32 4
refuse.overlap:
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %message, i64 %room, ptr @bad.overlap, ptr %label, ptr %other)
  ret i32 4
}

; What is wrong with one tensor, or null.
define internal ptr @flaw(%Parameter %parameter, %Tensor %tensor, ptr %data) {
device.test:
  %device = extractvalue %Tensor %tensor, 1
  switch i32 %device, label %done [ i32 1, label %type.test      ; kDLCPU
                                    i32 3, label %type.test ]    ; kDLCUDAHost
type.test:
  %type = extractvalue %Tensor %tensor, 4
  %wanted.type = extractvalue %Parameter %parameter, 4
  %same.type = icmp eq i32 %type, %wanted.type
  br i1 %same.type, label %rank.test, label %done
rank.test:
  %ndim = extractvalue %Tensor %tensor, 3
  %wanted.ndim = extractvalue %Parameter %parameter, 3
  %shape = extractvalue %Tensor %tensor, 5
  %same.ndim = icmp eq i32 %ndim, %wanted.ndim
  %scalar = icmp eq i32 %ndim, 0
  %has.shape = icmp ne ptr %shape, null
  %readable = or i1 %scalar, %has.shape
  %comparable = and i1 %same.ndim, %readable
  br i1 %comparable, label %shape.test, label %done
shape.test:
  %wanted.shape = extractvalue %Parameter %parameter, 1
  %rank = zext i32 %ndim to i64
  %shape.bytes = shl i64 %rank, 3
  %difference = call i32 @memcmp(ptr %shape, ptr %wanted.shape, i64 %shape.bytes)
  %same.shape = icmp eq i32 %difference, 0
  br i1 %same.shape, label %strides.test, label %done
strides.test:
  %strides = extractvalue %Tensor %tensor, 6
  %dense = call i1 @is_dense(ptr %shape, ptr %strides, i64 %rank)
  br i1 %dense, label %address.test, label %done
address.test:
  %type.high = lshr i32 %type, 11
  %element.bytes = and i32 %type.high, 31
  %low.bits = sub i32 %element.bytes, 1
  %address = ptrtoint ptr %data to i32
  %excess = and i32 %address, %low.bits
  %aligned = icmp eq i32 %excess, 0
  %base = extractvalue %Tensor %tensor, 0
  %present = icmp ne ptr %base, null
  %usable = and i1 %aligned, %present
  %last = select i1 %usable, ptr null, ptr @wrong.address
  br label %done
done:
  %flaw = phi ptr [ @wrong.device, %device.test ], [ @wrong.type, %type.test ], [ @wrong.shape, %rank.test ],
                  [ @wrong.shape, %shape.test ], [ @wrong.strides, %strides.test ], [ %last, %address.test ]
  ret ptr %flaw
}

; Null strides mean dense. The stride of an extent of 1 is never used.
define internal i1 @is_dense(ptr %shape, ptr %strides, i64 %rank) {
entry:
  %implied = icmp eq ptr %strides, null
  br i1 %implied, label %yes, label %test
test:
  %left = phi i64 [ %rank, %entry ], [ %dimension, %compare ]
  %wanted = phi i64 [ 1, %entry ], [ %outer, %compare ]
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %yes, label %compare
compare:
  %dimension = sub i64 %left, 1
  %extent.place = getelementptr i64, ptr %shape, i64 %dimension
  %stride.place = getelementptr i64, ptr %strides, i64 %dimension
  %extent = load i64, ptr %extent.place
  %stride = load i64, ptr %stride.place
  %outer = mul i64 %wanted, %extent
  %same = icmp eq i64 %stride, %wanted
  %unused = icmp eq i64 %extent, 1
  %fine = or i1 %same, %unused
  br i1 %fine, label %test, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; The label of the first of `count` arguments that shares a byte with this range, or null.
define internal ptr @overlapped(ptr %kernel, ptr %pointers, i32 %count, ptr %start, i64 %bytes) {
entry:
  %end = getelementptr i8, ptr %start, i64 %bytes
  br label %test
test:
  %index = phi i32 [ 0, %entry ], [ %next, %compare ]
  %more = icmp ult i32 %index, %count
  br i1 %more, label %compare, label %none
compare:
  %other = call %Parameter @parameter(ptr %kernel, i32 %index)
  %other.bytes = extractvalue %Parameter %other, 2
  %place = getelementptr ptr, ptr %pointers, i32 %index
  %other.start = load ptr, ptr %place
  %other.end = getelementptr i8, ptr %other.start, i64 %other.bytes
  %before = icmp ule ptr %other.end, %start
  %after = icmp uge ptr %other.start, %end
  %apart = or i1 %before, %after
  %next = add i32 %index, 1
  br i1 %apart, label %test, label %found
found:
  %label = extractvalue %Parameter %other, 0
  ret ptr %label
none:
  ret ptr null
}

; The name of an extension that the kernel needs and this processor lacks, or null.
define internal ptr @missing_feature(ptr %kernel) {
entry:
  %field = getelementptr %Kernel, ptr %kernel, i64 0, i32 7
  %list = load atomic ptr, ptr %field monotonic, align 8
  %known = icmp eq ptr %list, null
  br i1 %known, label %none, label %next
next:
  %place = phi ptr [ %list, %entry ], [ %following, %ask ]
  %feature = load %Feature, ptr %place
  %name = extractvalue %Feature %feature, 0
  %finished = icmp eq ptr %name, null
  br i1 %finished, label %remember, label %ask
ask:
  %leaf = extractvalue %Feature %feature, 1
  %subleaf = extractvalue %Feature %feature, 2
  %word = extractvalue %Feature %feature, 3
  %bit = extractvalue %Feature %feature, 4
  %state = extractvalue %Feature %feature, 5
  %bits = call i32 @feature_bits(i32 %leaf, i32 %subleaf, i32 %word, i32 %state)
  %shifted = lshr i32 %bits, %bit
  %present = trunc i32 %shifted to i1
  %following = getelementptr %Feature, ptr %place, i64 1
  br i1 %present, label %next, label %missing
missing:
  ret ptr %name
remember:
  store atomic ptr null, ptr %field monotonic, align 8
  br label %none
none:
  ret ptr null
}
