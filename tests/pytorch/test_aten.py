"""The converters, on a seeded sample of the inputs with which PyTorch tests its own operators.

`TILEWRIGHT_ATEN_SAMPLES=20 pytest tests/pytorch/test_aten.py` takes more inputs for each operator.
"""

# ruff: noqa: E402
import itertools
import os
import random
import zlib
from collections import Counter

import pytest

torch = pytest.importorskip("torch")

from torch._functorch.aot_autograd import aot_function
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

from pipeline.frontends.pytorch import specialized
from pipeline.frontends.pytorch.capture import decompositions
from pipeline.frontends.pytorch.operators import CONVERTERS
from tests.support.pytorch import ReferenceBuilder

SAMPLES = int(os.environ.get("TILEWRIGHT_ATEN_SAMPLES", 1))
DTYPES = (*[torch.float32] * 4, torch.int64, torch.bool, torch.bfloat16, torch.uint8, torch.float64)

# The operators that PyTorch tests under another name than that of an ATen operator with a converter.
LAYERS = """
    adaptive_avg_pool2d avg_pool2d avg_pool3d batch_norm conv1d conv2d conv3d conv_transpose2d embedding
    group_norm instance_norm interpolate layer_norm linear normalize max_pool2d max_pool3d pad rms_norm
    scaled_dot_product_attention softplus
"""
OTHERS = "__getitem__ all einsum index_add index_copy log_softmax matmul narrow roll softmax split stack to"
NAMES = {name.split(".")[1] for name in CONVERTERS} | {*LAYERS.split(), *OTHERS.split()}
NAMES -= {"empty", "empty_like", "empty_permuted"}  # Their elements are not defined.
COVERED = [
    op
    for op in op_db
    if op.name.removeprefix("nn.functional.") in NAMES and op.supported_dtypes("cpu") & set(DTYPES)
]
# Some samples of these reach an operator that has no converter.
PARTLY_COVERED = ("round", "scatter", "nn.functional.embedding", "nn.functional.interpolate")


def compare(op, sample, builder):
    leaves, structure = tree_flatten(([sample.input, *sample.args], sample.kwargs))
    positions = [k for k, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(positions, tensors, strict=True))
        args, kwargs = tree_unflatten([given.get(k, leaf) for k, leaf in enumerate(leaves)], structure)
        # Without the copy, PyTorch would take a view itself, and its converter would not run.
        return [result.clone() for result in tree_flatten(op.op(*args, **kwargs))[0]]

    def for_inference(module, _):
        return specialized.AtenFunction(module, [], builder)

    tensors = [leaves[k] for k in positions]
    expected = function(*(each.clone() for each in tensors))
    try:
        actual = aot_function(function, for_inference, decompositions=decompositions())(*tensors)
    except (DynamicOutputShapeException, DataDependentOutputException, GuardOnDataDependentSymNode):
        return  # PyTorch cannot trace this sample.
    dtypes = {getattr(each, "dtype", None) for each in (*tensors, *expected)}
    tolerance = 4e-2 if dtypes & {torch.bfloat16, torch.float16} else 1e-4
    for ours, theirs in zip(actual, expected, strict=True):
        scale = theirs.float().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
        limits = {"rtol": tolerance, "atol": tolerance * min(max(scale, 1), 100) / 4}
        torch.testing.assert_close(
            ours, theirs, equal_nan=True, **limits if theirs.is_floating_point() else {}
        )


@pytest.mark.parametrize("op", COVERED, ids=lambda op: op.full_name)
def test_an_operator_agrees_with_eager_mode(op, recwarn):
    specialized._reported.clear()
    seed = zlib.crc32(op.full_name.encode())
    rng, builder = random.Random(seed), ReferenceBuilder()
    dtypes = [dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")]
    for dtype, count in Counter(rng.choices(dtypes, k=SAMPLES)).items():
        torch.manual_seed(seed)
        inputs = itertools.islice(op.sample_inputs("cpu", dtype, set_seed=False), 40 * SAMPLES)
        samples = [each for each in inputs if size_of(each) < 3000 and not each.kwargs.get("dropout_p")]
        for sample in rng.sample(samples, min(len(samples), count)):
            try:
                compare(op, sample, builder)
            except Exception as error:
                raise AssertionError(f"{dtype}: {sample.summary()}: {error}") from error
    fallbacks = [str(each.message) for each in recwarn if "Tilewright" in str(each.message)]
    assert op.name in PARTLY_COVERED or all(message.endswith(").") for message in fallbacks)  # with a reason


def size_of(sample):
    leaves = tree_flatten([sample.input, sample.args])[0]
    return sum(leaf.numel() for leaf in leaves if isinstance(leaf, torch.Tensor))
