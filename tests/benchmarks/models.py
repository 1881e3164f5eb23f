"""Two real models: how much is extracted, whether each kernel is right, and the total beside ONNX Runtime's.

    python -m tests.benchmarks.models FOLDER [--tune 300] [--only minilm] [--output-dir outputs]

FOLDER keeps the models. MiniLM is downloaded with huggingface_hub. ResNet-18 is exported from PyTorch, with
random weights. `--tune 0` uses what the database in the output folder already has.
"""

import argparse
import os
from pathlib import Path

import onnxruntime

import pipeline
from pipeline.app.cli import run_command
from pipeline.bench.clock import pinned_threads, time_calls
from pipeline.database import Workload
from pipeline.models.onnx_import import import_model
from tests.support.onnx_models import kernel_arguments, random_feeds, relative_error, tensor_values

TOLERANCE = 1e-4  # of a layer's largest output


def minilm(folder):
    path = folder / "minilm" / "onnx" / "model.onnx"
    if not path.exists():
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import hf_hub_download

        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=folder / "minilm")
    return path, {"batch_size": 1, "sequence_length": 128}


def resnet18(folder):
    if not (path := folder / "resnet18.onnx").exists():
        export_resnet18(path)
    return path, {}


def export_resnet18(path):
    import torch
    from torch import nn

    def conv(channels, filters, kernel, stride):
        norm = nn.BatchNorm2d(filters)
        nn.init.uniform_(norm.bias, -0.5, 0.5)
        return nn.Sequential(nn.Conv2d(channels, filters, kernel, stride, kernel // 2, bias=False), norm)

    class Block(nn.Module):
        def __init__(self, channels, filters):
            super().__init__()
            stride = filters // channels
            self.body = nn.Sequential(
                conv(channels, filters, 3, stride), nn.ReLU(), conv(filters, filters, 3, 1)
            )
            self.shortcut = conv(channels, filters, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            return torch.relu(self.body(x) + self.shortcut(x))

    torch.manual_seed(0)
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    stem = conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    network = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head).eval()
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), path, dynamo=False)


def check_kernels(path, imported, overrides):
    """Check each layer's kernel on the tensors that its nodes get when ONNX Runtime runs the whole model."""
    library, values = pipeline.build(*overrides), tensor_values(path, imported)
    names = {Workload(entry.op): entry.name for entry in imported.suite.entries}
    errors = {}
    for match, op in imported.matches.items():
        *inputs, expected = kernel_arguments(match, op, values)
        kernel = library[names[Workload(op)]]
        errors[match.nodes[0].name] = relative_error(kernel(*inputs), expected)
    if wrong := {name: error for name, error in errors.items() if not error <= TOLERANCE}:
        raise SystemExit(f"These kernels disagree with ONNX Runtime: {wrong}")
    print(
        f"All {len(errors)} kernels agree with ONNX Runtime; the largest error is {max(errors.values()):.1e}."
    )


def whole_model_seconds(path, imported):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = pipeline.target().threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feeds = random_feeds(path, imported.graph)
    with pinned_threads(options.intra_op_num_threads):
        return time_calls(lambda: session.run(None, feeds), 1.0)


def main():
    models = {"minilm": minilm, "resnet18": resnet18}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tune", type=float, default=300, help="seconds for each model")
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each layer")
    parser.add_argument("--only", choices=models, nargs="+", default=models)
    parser.add_argument("--output-dir", default="outputs")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        path, dims = models[name](options.folder)
        overrides = [f"model={path}", f"output_dir={options.output_dir}"]
        overrides += [f"onnx.dims.{key}={size}" for key, size in dims.items()]
        budget = [f"budget.seconds={options.tune}", "budget.trials=null", "report=false"]
        timing = ["mode=bench", "bench.peers=[onnxruntime]", f"bench.seconds={options.seconds}"]
        for more in [budget, timing] if options.tune else [timing]:
            if status := run_command(overrides + more):
                raise SystemExit(status)
        imported = import_model(path, dims, channels_last=True)
        check_kernels(path, imported, overrides)
        seconds = whole_model_seconds(path, imported)
        print(f"ONNX Runtime runs the whole model, uncovered nodes included, in {seconds * 1e3:.2f} ms.\n")


if __name__ == "__main__":
    main()
