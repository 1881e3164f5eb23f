"""`torch.compile` with our back end, untuned, beside eager mode and Inductor with freezing.

    python -m tests.benchmarks.torch_compile [NAME ...] [--dtype bfloat16] [--seconds 6] [--rounds 5]

It needs transformers and a C++ compiler, and downloads weights from Hugging Face. Each contender has its own
process and an empty cache, and they are timed in alternating rounds. Eager mode gets the faster of its two
memory formats. For the language model, the time is that of one token of `generate`, and the first call is a
whole `generate`, in which Dynamo captures three graphs. `--no-inductor` saves most of the running time.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial, wraps
from itertools import pairwise
from statistics import geometric_mean, median

import numpy as np
import psutil

from pipeline.bench.clock import pinned_threads, time_calls, time_interleaved, wait_until_idle
from pipeline.codegen.hardware.host import usable_cores
from pipeline.measure.child import Child

NAMES = ("minilm", "resnet50", "vit", "mobilenet_v2", "smollm2")
CHECKPOINTS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet50": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
TOKENS, TIMEOUT = 48, 3600


class Clock:
    """A streamer for `generate`, which notes when each token arrives."""

    def __init__(self):
        self.times = []

    def put(self, tokens):
        self.times.append(time.perf_counter())

    def end(self):
        pass


class Contender:
    """One model under one back end, in a child process."""

    def __init__(self, name, backend, dtype):
        import torch
        import transformers

        from tests.benchmarks.export_networks import MOBILENET_V2, random_classifier

        torch.set_grad_enabled(False)
        self.name, self.backend, dtype = name, backend, getattr(torch, dtype)
        if name == "smollm2":
            model = transformers.AutoModelForCausalLM.from_pretrained(CHECKPOINTS[name], dtype=dtype)
            chat = [{"role": "user", "content": "Explain in detail how a rainbow forms."}]
            tokenizer = transformers.AutoTokenizer.from_pretrained(CHECKPOINTS[name])
            self.inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        elif name == "minilm":
            model = transformers.AutoModel.from_pretrained(CHECKPOINTS[name])
            ids = torch.randint(1000, 20000, (1, 128), generator=torch.manual_seed(0))
            self.inputs = {"input_ids": ids, "attention_mask": (torch.arange(128) < 120).long()[None]}
        else:
            load = transformers.AutoModelForImageClassification.from_pretrained
            model = load(CHECKPOINTS[name]) if name in CHECKPOINTS else random_classifier(MOBILENET_V2)
            pixels = torch.randn(1, 3, 224, 224, generator=torch.manual_seed(0))
            self.inputs = {"pixel_values": pixels.to(dtype)}
        self.model = model.eval().to(dtype)

    def run(self, streamer=None):
        if self.name == "smollm2":
            length = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
            return self.model.generate(**self.inputs, **length, do_sample=False, streamer=streamer)
        return self.model(**self.inputs)[0]

    def first_call(self):
        """Return the result, and the seconds and the processor seconds from `torch.compile` to its end."""
        import torch._inductor.config

        torch._inductor.config.freezing = self.backend == "inductor"
        start, before = time.perf_counter(), processor_seconds()
        if self.backend != "eager":
            self.model.forward = torch.compile(self.model.forward, backend=self.backend)
        result = self.run().double().numpy()
        return result, time.perf_counter() - start, processor_seconds() - before

    def choose_format(self):
        import torch

        def time_in(layout):
            self.model.to(memory_format=layout)
            self.inputs["pixel_values"] = self.inputs["pixel_values"].contiguous(memory_format=layout)
            self.run()
            return self.time(0.2)

        if "pixel_values" in self.inputs:
            time_in(min((torch.contiguous_format, torch.channels_last), key=time_in))

    def time(self, seconds):
        with pinned_threads(usable_cores()):
            if self.name != "smollm2":
                return time_calls(self.run, seconds)
            self.run(clock := Clock())
        wait_until_idle()
        return median(b - a for a, b in pairwise(clock.times[1:]))

    def shares(self):
        """Return the shares of the model's time that are spent in fallbacks, and outside captured graphs."""
        from pipeline.frontends.pytorch.region import CompiledRegion
        from pipeline.frontends.pytorch.specialized import AtenFunction

        totals = []

        def timed(owner, name):
            function, position = getattr(owner, name), len(totals)
            totals.append(0.0)

            def wrapper(*arguments, **named):
                start = time.perf_counter()
                result = function(*arguments, **named)
                totals[position] += time.perf_counter() - start
                return result

            setattr(owner, name, wraps(function)(wrapper))

        timed(self.model, "forward"), timed(AtenFunction, "__call__"), timed(CompiledRegion, "__call__")
        for _ in range(1 if self.name == "smollm2" else 5):
            self.run()
        whole, graphs, regions = totals
        return (graphs - regions) / whole, (whole - graphs) / whole


def processor_seconds():
    """Count the processes that this one has started too, whether or not they have ended."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def time_contenders(children, options):
    """Return each contender's time in each round, and our shares."""
    children["eager"].call(TIMEOUT, "choose_format")
    timers = {backend: partial(child.call, TIMEOUT, "time") for backend, child in children.items()}
    return time_interleaved(timers, options.seconds, options.rounds), children["tilewright"].call(
        TIMEOUT, "shares"
    )


def measure(name, options):
    """Print one model's figures. Return our speed as a multiple of the faster peer's."""
    backends = ["eager", "tilewright", *["inductor"] * options.inductor]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        caches = {"TILEWRIGHT_CACHE": f"{folder}/ours", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        environment = {**os.environ, **caches, "TMPDIR": folder}

        def start(backend):
            factory = "tests.benchmarks.torch_compile:Contender"
            child = stack.enter_context(
                closing(Child(factory, name, backend, options.dtype, environment=environment))
            )
            return child, child.call(TIMEOUT, "first_call")

        children, firsts = {}, {}
        for backend in backends:
            children[backend], firsts[backend] = start(backend)
        times, (fallbacks, outside) = time_contenders(children, options)
        if options.second:
            firsts["a second process"] = start("tilewright")[1]
    ours, expected = firsts["tilewright"][0], firsts["eager"][0]
    if name == "smollm2":
        agreement = f"{np.cumprod(ours == expected)[-TOKENS:].sum()} of {TOKENS} tokens are eager mode's"
    else:
        agreement = (
            f"differs from eager mode by {abs(ours - expected).max() / abs(expected).max():.1e} of its peak"
        )
    ratios = {
        peer: median(np.divide(times[peer], times["tilewright"])) for peer in backends if peer != "tilewright"
    }
    print(
        f"{name}: {agreement}; {fallbacks:.2%} in fallbacks, {outside:.2%} in Dynamo and outside its graphs"
    )
    print("  time:", ", ".join(f"{each} {median(times[each]) * 1e3:.1f} ms" for each in backends))
    print("  our speed:", ", ".join(f"{ratio:.2f} times {peer}" for peer, ratio in ratios.items()))
    calls = (
        f"{each} {wall:.1f} s ({used:.1f} s of CPU)" for each, (_, wall, used) in list(firsts.items())[1:]
    )
    print("  first call:", ", ".join(calls), flush=True)
    return min(ratios.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--seconds", type=float, default=6, help="of timing for each model")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-inductor", dest="inductor", action="store_false")
    parser.add_argument("--no-second-process", dest="second", action="store_false")
    options = parser.parse_args()
    ratios = [measure(name, options) for name in options.names]
    print(f"Against the faster peer: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
