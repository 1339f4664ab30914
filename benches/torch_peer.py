#!/usr/bin/env python3
"""Time PyTorch on the project's reference workloads, one JSON line per case.

    torch_peer.py [--models resnet50,mnist] [--modes eager,graph,compile] [--dtypes f32,bf16]

Runs on CUDA or ROCm builds of PyTorch. Method: random data already on the
device, cuDNN/MIOpen search on, TF32 allowed for f32, weights and activations
in the stated dtype, SGD with momentum 0.9; the median of 7 rounds of 5 steps
after 7 warm-up steps, synchronized at the end of each round.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable

import torch
import torchvision
from torch import nn

Step = Callable[[], None]


def mnist_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10),
    )


# name: (constructor, input shape, classes, [(task, batch)])
MODELS = {
    "resnet50": (torchvision.models.resnet50, (3, 224, 224), 1000,
                 [("train", 64), ("infer", 64), ("infer", 1)]),
    "vgg16": (torchvision.models.vgg16, (3, 224, 224), 1000, [("infer", 64)]),
    "mobilenet_v2": (torchvision.models.mobilenet_v2, (3, 224, 224), 1000,
                     [("train", 64), ("infer", 64)]),
    "mnist": (mnist_cnn, (1, 28, 28), 10, [("train", 64)]),
}
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# On MIOpen either can be the faster, so PyTorch gets the better of the two.
LAYOUTS = [torch.contiguous_format] * bool(torch.version.hip) + [torch.channels_last]


def make_step(model_name: str, task: str, batch: int, dtype: torch.dtype, mode: str,
              layout: torch.memory_format) -> Step:
    build, shape, classes, _ = MODELS[model_name]
    model = build().to("cuda", dtype, memory_format=layout).train(task == "train")
    x = torch.randn(batch, *shape, device="cuda", dtype=dtype).to(memory_format=layout)
    y = torch.randint(classes, (batch,), device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    forward = torch.compile(model, mode="reduce-overhead") if mode == "compile" else model

    def train() -> None:
        optimizer.zero_grad(set_to_none=True)
        nn.functional.cross_entropy(forward(x), y).backward()
        optimizer.step()

    @torch.no_grad()
    def infer() -> None:
        forward(x)

    return train if task == "train" else infer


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
        for task, batch in MODELS[model][3]:
            for dtype in args.dtypes.split(","):
                for mode in args.modes.split(","):
                    print(json.dumps(measure(model, task, batch, dtype, mode)), flush=True)


if __name__ == "__main__":
    main()
