; The description of one kernel that the support code works from. It follows the kernel's own IR.

{% include "types.ll" %}

@tw_support = external constant [8 x ptr]

{% for argument in arguments %}
@label.{{ loop.index }} = private constant {{ argument.label | c_string }}
@shape.{{ loop.index }} = private constant [{{ argument.shape | length }} x i64] [
  {%- for extent in argument.shape %}i64 {{ extent }}{{ ", " if not loop.last }}{% endfor -%}
]
{% endfor %}
@parameters = private constant [{{ arguments | length }} x %Parameter] [
{% for argument in arguments %}
  %Parameter { ptr @label.{{ loop.index }}, ptr @shape.{{ loop.index }}, i64 {{ argument.nbytes }},
               i32 {{ argument.shape | length }}, i32 {{ argument.datatype.word }},
               i32 {{ ["input", "constant", "output"].index(argument.role) }} }{{ "," if not loop.last }}
{% endfor %}
]

{% for name in features %}
@feature.{{ loop.index }} = private constant {{ name | c_string }}
{% endfor %}
@features = private constant [{{ features | length + 1 }} x %Feature] [
{% for probe in features.values() %}
  %Feature { ptr @feature.{{ loop.index }}, i32 {{ probe | join(", i32 ") }} },
{% endfor %}
  %Feature zeroinitializer
]

@{{ symbol }}_kernel = global %Kernel {
  ptr @tw_support, ptr @tw_kernel, ptr @tw_setup, i64 {{ workspace_bytes }}, i64 {{ constants_bytes }},
  i32 {{ arguments | length }}, ptr @parameters, ptr @features, [8 x ptr] zeroinitializer
}, align 64
