"""`torch.compile` on a GPU, where Inductor generates Triton kernels.

By default Inductor leaves products and convolutions to cuBLAS and cuDNN. A second set of forms makes it tune
its own Triton templates for them, with the epilogue fused.
"""

from pipeline.bench.calls import DecoderPart, Einsum
from pipeline.bench.peers import Forms, Problem, with_inductor
from pipeline.bench.peers.cuda.with_torch import as_graphs, use_gpu
from pipeline.models.layers import Conv, MatMul

_TEMPLATES = {
    "max_autotune": True,
    "max_autotune_gemm_backends": "TRITON",
    "max_autotune_conv_backends": "TRITON",
}


def forms(problem: Problem) -> Forms:
    use_gpu(problem)
    makers = with_inductor.forms(problem)
    if isinstance(problem.call, MatMul | Conv | Einsum | DecoderPart):
        tuned = with_inductor.forms(problem, _TEMPLATES)
        makers |= {f"{name}, Triton templates": make for name, make in tuned.items()}
    return as_graphs(makers)
