; The native support of CPU kernels: compiled once in a process that builds them, and linked into each export.
; All of these files are Jinja templates.

{% include "types.ll" %}
{% include system ~ ".ll" %}
{% include architecture ~ ".ll" %}
{% include "pool.ll" %}
{% include "workers.ll" %}
{% include "memory.ll" %}
{% include "run.ll" %}
{% include "entry.ll" %}
{% include "python.ll" %}

{% if jit_on_glibc %}
; glibc links this function statically, so a running process does not have it.
declare i32 @__register_atfork(ptr, ptr, ptr, ptr)

define internal i32 @pthread_atfork(ptr %before, ptr %parent, ptr %child) {
  %error = call i32 @__register_atfork(ptr %before, ptr %parent, ptr %child, ptr null)
  ret i32 %error
}
{% else %}
declare i32 @pthread_atfork(ptr, ptr, ptr)
{% endif %}
