"""Common subexpression elimination: of several stages that compute the same tensor, the first is kept."""

from dataclasses import replace

from pipeline.graph.passes.program import Program, Tensor, map_loads


def share_common_stages(program: Program) -> Program:
    tensors: dict[str, Tensor] = {}
    first: dict[Tensor, str] = {}
    aliases: dict[str, str] = {}
    for name, tensor in program.tensors.items():
        if tensor.body and not aliases.keys().isdisjoint(tensor.reads):
            body = map_loads(tensor.body, lambda x: replace(x, tensor=aliases.get(x.tensor, x.tensor)))
            tensor = replace(tensor, body=body)
        if (kept := first.setdefault(tensor, name)) == name:
            tensors[name] = tensor
        else:
            aliases[name] = kept
            tensors[kept] = replace(tensors[kept], origins=tensors[kept].origins | tensor.origins)
    return program.with_tensors(tensors)
