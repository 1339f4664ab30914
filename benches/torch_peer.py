#!/usr/bin/env python3
"""Time PyTorch on the project's reference workloads, one JSON line per case.

    torch_peer.py [--models resnet50,mnist] [--modes eager,graph,compile] [--dtypes f32,bf16]

Runs on CUDA or ROCm builds of PyTorch. Method: random data already on the
device, cuDNN/MIOpen search on, TF32 allowed for f32, weights and activations
in the stated dtype, SGD with momentum 0.9 or fused AdamW; the median of 7
rounds of 5 steps after 7 warm-up steps, synchronized at the end of each round.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable

import torch
from torch.nn import functional
from torch_networks import MODELS

Step = Callable[[], None]

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# On MIOpen either can be the faster, so PyTorch gets the better of the two.
LAYOUTS = [torch.contiguous_format] * bool(torch.version.hip) + [torch.channels_last]


def make_step(model_name: str, task: str, batch: int, dtype: torch.dtype, mode: str,
              layout: torch.memory_format) -> Step:
    spec = MODELS[model_name]
    with torch.device("cuda"):
        model = spec.build().to(dtype).train(task == "train")
        x = torch.randn(batch, *spec.sample, dtype=dtype)
        if spec.classes:
            y, loss = torch.randint(spec.classes, (batch * spec.rows,)), functional.cross_entropy
        else:
            y, loss = torch.randn(batch, spec.rows, dtype=dtype), functional.mse_loss
    if spec.has_images:
        model, x = model.to(memory_format=layout), x.to(memory_format=layout)
    elif x.dim() == 2:
        x = y.view_as(x)
    if spec.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True, capturable=True)
    forward = (lambda x: loss(model(x), y)) if task == "train" else model
    if mode == "compile":
        forward = torch.compile(forward, mode="reduce-overhead")

    def train() -> None:
        optimizer.zero_grad(set_to_none=True)
        # A graph cannot be captured with the cache of casts.
        with torch.autocast("cuda", torch.bfloat16, enabled=spec.is_mixed, cache_enabled=False):
            error = forward(x)
        error.backward()
        optimizer.step()

    @torch.no_grad()
    def infer() -> None:
        forward(x)

    def backward() -> None:
        torch.autograd.grad(forward(x.requires_grad_()), [x, *model.parameters()], x.detach())

    steps: dict[str, Step] = {"train": train, "infer": infer, "backward": backward}
    return steps[task]


def captured(step: Step) -> Step:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Step = graph.replay
    return replay


def seconds(step: Step, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(model: str, task: str, batch: int, dtype: str, mode: str) -> dict[str, object]:
    runs = [measure_in(layout, model, task, batch, dtype, mode) for layout in LAYOUTS]
    fastest = min(runs, key=lambda run: run["ms"])
    case = {"model": model, "task": task, "batch": batch, "dtype": dtype, "mode": mode}
    # Only the first layout meets empty caches.
    return {**case, **fastest, "first_s": runs[0]["first_s"]}


def measure_in(layout: torch.memory_format, model: str, task: str, batch: int, dtype: str,
               mode: str) -> dict[str, float]:
    # After a case with another batch, it would compile slower kernels that take any shape.
    torch.compiler.reset()
    torch.cuda.empty_cache()
    step = make_step(model, task, batch, DTYPES[dtype], mode, layout)
    first = seconds(step, 1)
    seconds(step, 6)
    torch.cuda.reset_peak_memory_stats()
    run = captured(step) if mode == "graph" else step
    rounds = [seconds(run, 5) / 5 * 1e3 for _ in range(7)]
    return {
        "ms": round(statistics.median(rounds), 3), "first_s": round(first, 1),
        "peak_mib": torch.cuda.max_memory_allocated() >> 20,
        "reserved_mib": torch.cuda.memory_reserved() >> 20,
    }


def configure() -> None:
    # Without these, PyTorch transposes a channels-last tensor around each call to MIOpen.
    for name in ["PYTORCH_MIOPEN_SUGGEST_NHWC", "PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM"]:
        os.environ.setdefault(name, "1")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--modes", default="eager,graph")
    parser.add_argument("--dtypes", default="f32,bf16")
    args = parser.parse_args()
    configure()
    print(json.dumps({"device": torch.cuda.get_device_name(), "torch": torch.__version__}))
    for model in args.models.split(","):
        for task, batch in MODELS[model].tasks:
            for dtype in args.dtypes.split(","):
                for mode in args.modes.split(","):
                    print(json.dumps(measure(model, task, batch, dtype, mode)), flush=True)


if __name__ == "__main__":
    main()
