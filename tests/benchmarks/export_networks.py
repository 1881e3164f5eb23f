"""Writes the ONNX files of the benchmark networks into a folder.

    python tests/benchmarks/export_networks.py FOLDER [NAME ...]

It needs transformers and onnxscript, and downloads weights from Hugging Face. MiniLM is downloaded as ONNX,
and the others are exported with PyTorch's defaults. A file that is already there is kept.
"""

import shutil
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download


class Classifier(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixel_values=pixels).logits


class CachedDecoder(torch.nn.Module):
    """A language model whose keys and values go in and come out as plain tensors, two for each layer."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(input_ids=input_ids, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def export_classifier(model, path):
    example = (torch.randn(2, 3, 224, 224),)
    torch.onnx.export(
        Classifier(model).eval(), example, path, output_names=["logits"], dynamic_shapes=({0: "batch"},)
    )


def pretrained_classifier(name):
    return lambda path: export_classifier(
        transformers.AutoModelForImageClassification.from_pretrained(name), path
    )


def random_classifier(config):
    """Draw weights that keep the activations near 1, so that an error in any layer shows in the output."""
    torch.manual_seed(0)
    model = transformers.AutoModelForImageClassification.from_config(config)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.bias, -0.5, 0.5)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def distilgpt2(path):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    config = model.config
    names = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    past = [torch.randn(2, config.n_head, 5, config.n_embd // config.n_head) for _ in names]
    torch.onnx.export(
        CachedDecoder(model).eval(),
        (torch.zeros(2, 3, dtype=torch.int64), past),
        path,
        input_names=["input_ids", *(f"past.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=({0: "batch", 1: "seq"}, [{0: "batch", 2: "past"}] * len(names)),
    )


def minilm(file):
    return lambda path: shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)


MOBILENET_V2 = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
RESNET18 = transformers.ResNetConfig(
    num_labels=1000, layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]
)
NETWORKS = {
    "minilm": minilm("model.onnx"),
    "minilm_quantized": minilm("model_quantized.onnx"),
    "resnet50": pretrained_classifier("microsoft/resnet-50"),
    "resnet18": lambda path: export_classifier(random_classifier(RESNET18), path),
    "mobilenet_v2": lambda path: export_classifier(random_classifier(MOBILENET_V2), path),
    "distilgpt2": distilgpt2,
    "vit": pretrained_classifier("google/vit-base-patch16-224"),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or NETWORKS:
        if not (folder / f"{name}.onnx").exists():
            NETWORKS[name](folder / f"{name}.onnx")
