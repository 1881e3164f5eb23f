"""The libraries that we benchmark against.

A form is one way in which a library can compute a problem. Each library's module has `forms(problem)`, which
returns, by name, a function that sets up each form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from pipeline.bench.calls import Array, Call
from pipeline.runtime.ndarray import aligned_empty


@dataclass(frozen=True)
class PeerLibrary:
    name: str
    module: str  # the name of a module in this package
    needs: tuple[str, ...]  # the required packages, starting with the library itself
    only: tuple[str, ...] = ()  # for a specialised library, the names of the calls that it has

    def covers(self, call: Call) -> bool:
        return not self.only or getattr(call, "name", None) in self.only

    @property
    def key(self) -> str:
        """The library's name in `bench.peers`."""
        return self.module.partition("with_")[2]

    @property
    def installed(self) -> bool:
        return all(map(find_spec, self.needs))

    @property
    def version(self) -> str:
        try:
            return metadata.version(self.needs[0])
        except metadata.PackageNotFoundError:  # it was installed under another name, like onnxruntime-gpu
            names = metadata.packages_distributions().get(self.needs[0])
            return metadata.version(names[0]) if names else "of unknown version"


NUMPY = PeerLibrary("NumPy", "with_numpy", ("numpy",))
ONNX_RUNTIME = PeerLibrary("ONNX Runtime", "with_onnxruntime", ("onnxruntime", "onnx"))
INDUCTOR = PeerLibrary("Inductor", "with_inductor", ("torch",))
OPENVINO = PeerLibrary("OpenVINO", "with_openvino", ("openvino", "onnx"))
_SPARSE_CALLS = "csr_dense", "dense_csr", "dense_bsr", "embedding_bag", "csr_transpose", "scatter_add"
LIBRARIES = (
    NUMPY,
    PeerLibrary("PyTorch", "with_torch", ("torch",)),
    INDUCTOR,
    ONNX_RUNTIME,
    OPENVINO,
    PeerLibrary("SciPy", "with_scipy", ("scipy",), _SPARSE_CALLS),
    PeerLibrary("OpenCV", "with_opencv", ("cv2",), ("histogram", "blur", "resize_bilinear", "grid_sample")),
)
CUDA_LIBRARIES = (
    PeerLibrary("PyTorch (cuBLAS, cuDNN)", "cuda.with_torch", ("torch",)),
    PeerLibrary("Inductor (Triton)", "cuda.with_inductor", ("torch",)),
)


@dataclass(frozen=True)
class Problem:
    """One benchmark task for another library: the call to make, its inputs and the expected output.

    The library may pre-pack the `constant` inputs before timing. Of several outputs, it computes all, and the
    first is `expected`.
    """

    call: Call
    inputs: list[Array]
    expected: Array
    constant: tuple[bool, ...]
    threads: int
    declared_error: float = 0.0  # the relative error of `expected`, if it comes from an inexact schedule
    gpu: int | None = None  # the index of the CUDA device to run on
    fast_math: bool = False

    @property
    def weights_constant(self) -> bool:
        return len(self.constant) > 1 and all(self.constant[1:])


@dataclass(frozen=True)
class Form:
    """One implementation of a benchmark problem in another library, such as channels-last convolution.

    `run` is the function that is timed. `result` runs the computation once and returns its output.
    """

    run: Callable[[], object]
    result: Callable[[], Array]


Forms = dict[str, Callable[[], Form]]


def aligned(array: Array) -> Array:
    """Return a copy that starts on a cache line, as our own kernel's arguments do."""
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
