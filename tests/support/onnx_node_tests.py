"""Runs ONNX's own node tests on `pipeline.onnx_backend`."""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

from pipeline import onnx_backend
from pipeline.frontends.onnx import UncompilableModel

PASSED, REFUSED, LIKE_ONNXRUNTIME, WRONG = "passed", "refused", "as ONNX Runtime", "wrong"


def all_cases():
    """ONNX draws each test's data from a fixed seed."""
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def _arrays(values):
    values = [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]
    return [np.asarray(x) if isinstance(x, np.generic) else x for x in values]


def _difference(expected, actual, case):
    try:
        Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)
    except AssertionError as error:
        return " ".join(str(error).split())[:300] or "the outputs differ"
    return None


def _by_onnxruntime(model, inputs):
    """Return ONNX Runtime's outputs, or None if it cannot run the model."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return session.run(None, {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)})
    except Exception:  # Its errors share no base class.
        return None


def verdict(case):
    """Return one of the four verdicts, and the reason for any but `PASSED`."""
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            actual = prepared.run(_arrays(inputs))
            if difference := _difference(_arrays(expected), actual, case):
                theirs = _by_onnxruntime(case.model, _arrays(inputs))
                return LIKE_ONNXRUNTIME if theirs and not _difference(
                    theirs, actual, case
                ) else WRONG, difference
    except UncompilableModel as error:
        return REFUSED, str(error).splitlines()[1].strip()
    return PASSED, ""
