; The public symbols of an exported library. runtime/header.h declares them for C.

; Weak, so that several exported objects can be linked into one program.
@tilewright_manifest = weak constant {{ manifest | c_string }}
{% for symbol, description in descriptions.items() %}
@{{ symbol }}_description = constant {{ description | c_string }}
{% endfor %}

{% if native %}
declare i32 @tw_call(ptr, ptr, ptr, i32, ptr)
declare i32 @tw_bind(ptr, ptr, ptr, i32, ptr)
declare void @tw_stop_workers()
declare void @tw_free_workspaces(ptr)

{% for symbol in native %}
@{{ symbol }}_kernel = external global i8

define i32 @{{ symbol }}(ptr %tensors, i32 %count, ptr %message) {
  %status = call i32 @tw_call(ptr @{{ symbol }}_kernel, ptr null, ptr %tensors, i32 %count, ptr %message)
  ret i32 %status
}

define i32 @{{ symbol }}_bind(ptr %result, ptr %tensors, i32 %count, ptr %message) {
  %status = call i32 @tw_bind(ptr @{{ symbol }}_kernel, ptr %result, ptr %tensors, i32 %count, ptr %message)
  ret i32 %status
}

define i32 @{{ symbol }}_bound(ptr %constants, ptr %tensors, i32 %count, ptr %message) {
  %status = call i32 @tw_call(ptr @{{ symbol }}_kernel, ptr %constants, ptr %tensors, i32 %count, ptr %message)
  ret i32 %status
}
{% endfor %}

define internal void @unload() {
  call void @tw_stop_workers()
{% for symbol in native %}
  call void @tw_free_workspaces(ptr @{{ symbol }}_kernel)
{% endfor %}
  ret void
}

{% if system == "linux" %}
; Not llvm.global_dtors, which llvmlite puts in a section that some linkers ignore.
@tw_unload = internal global ptr @unload, section ".fini_array", align 8
@llvm.used = appending global [1 x ptr] [ptr @tw_unload]
{% else %}
@llvm.global_dtors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 65535, ptr @unload, ptr null }]
{% endif %}
{% endif %}
