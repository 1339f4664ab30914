#!/usr/bin/env python3
"""Time this backend and PyTorch on one GPU, and print the ratios.

Needs a CUDA or ROCm build of PyTorch, and torchvision.
The backend has its default settings but for TF32, which PyTorch has too, and is timed once its
tuning has settled. The first step of each side meets empty caches.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

Figures = dict[str, Any]

CACHES = ["BURN_MIOPEN_CACHE_DIR", "MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR",
          "CUDA_CACHE_PATH"]


class Case(NamedTuple):
    model: str
    task: str
    batch: int
    dtype: str
    mode: str


class Row(NamedTuple):
    case: Case
    peer_mode: str
    target: float
    figure: str = "ms"


# The first case is the only one that meets cold caches, on either side.
RESNET = Case("resnet50", "train", 64, "bf16", "eager")
UNET = Case("unet", "train", 16, "bf16", "eager")
CONVNEXT = Case("convnext", "train", 64, "bf16", "eager")
GPT = Case("gpt2", "train", 8, "bf16", "eager")
ATTENTION = Case("attention", "infer", 4, "bf16", "eager")
GENERATE = Case("decode", "generate", 1, "bf16", "eager")
ROWS = [
    Row(RESNET, "eager", 1.0, "first_s"),
    # Before any graph, each of which leaves some of PyTorch's memory allocated.
    Row(RESNET, "eager", 1.0, "peak_mib"),
    Row(CONVNEXT, "eager", 1.0, "peak_mib"),
    Row(UNET, "eager", 1.0, "peak_mib"),
    Row(GPT, "eager", 1.0, "reserved_mib"),
    Row(RESNET, "graph", 0.9),
    Row(RESNET._replace(dtype="f32"), "graph", 0.9),
    Row(Case("mobilenet_v2", "train", 64, "bf16", "eager"), "graph", 0.85),
    Row(Case("mnist", "train", 64, "f32", "eager"), "eager", 0.35),
    Row(Case("vgg16", "infer", 64, "bf16", "eager"), "graph", 0.7),
    Row(Case("resnet50", "infer", 1, "bf16", "eager"), "eager", 0.35),
    Row(CONVNEXT, "graph", 1.0),
    Row(ATTENTION, "graph", 1.6),
    Row(ATTENTION._replace(task="backward"), "graph", 1.6),
    Row(GPT, "graph", 1.0),
    Row(GPT._replace(task="infer"), "graph", 1.0),
    Row(RESNET._replace(model="resnet50_autocast", dtype="f32"), "graph", 0.9),
    Row(GPT._replace(model="gpt2_autocast", dtype="f32"), "graph", 0.9),
    Row(Case("lstm", "train", 64, "f32", "eager"), "eager", 3.0),
    Row(UNET, "compile", 0.9),
    Row(RESNET, "compile", 0.85),
    Row(Case("resnet50", "infer", 1, "bf16", "eager"), "compile", 1.0),
    Row(Case("resnet50", "infer", 1, "bf16", "graph"), "compile", 1.0),
    Row(Case("resnet50", "infer", 64, "bf16", "eager"), "compile", 1.0),
    Row(CONVNEXT, "compile", 1.0),
    Row(Case("decode", "infer", 1, "bf16", "eager"), "compile", 1.0),
    Row(GENERATE, "compile", 1.0),
    # The first text, whose lengths are all new.
    Row(GENERATE, "compile", 1.0, "untuned_ms"),
    # A replay takes the time of its kernels.
    Row(Case("decode", "infer", 1, "bf16", "graph"), "compile", 0.9),
]


def ours(program: list[str], case: Case, is_checked: bool) -> Figures:
    names = ["--models", "--tasks", "--batches", "--dtypes", "--modes"]
    flags = [f"{name}={value}" for name, value in zip(names, case, strict=True)]
    flags += ["--rivals", "--floor"] + ([] if is_checked else ["--unchecked"])
    output = subprocess.run(program + flags, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(output, end="", file=sys.stderr)
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures


@functools.cache
def theirs(case: Case) -> Figures:
    # Imported late, so that PyTorch holds no GPU memory while the backend runs.
    import torch_peer

    torch_peer.configure()
    figures = torch_peer.measure(*case)
    print(json.dumps(figures), file=sys.stderr)
    return figures


def empty_caches(folder: Path) -> None:
    os.environ.update(dict.fromkeys(CACHES, str(folder)))
    folder.mkdir(mode=0o700)


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "unknown")


def print_backend(backend: dict[Case, Figures]) -> None:
    columns = {"First guess, ms": "untuned_ms", "Settled after, s": "settle_s",
               "Settled, ms": "ms", "Over `find`": "over_find",
               "Without driver graphs, ms": "graphless_ms", "Host, ms": "host_ms",
               "Floor, ms": "floor_ms"}
    print(f"| Workload | {' | '.join(columns)} |")
    print("|---" * (1 + len(columns)) + "|")
    for case, our in backend.items():
        cells = (str(our.get(figure, "")) for figure in columns.values())
        print(f"| {' '.join(map(str, case))} | {' | '.join(cells)} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", help="a built `models` benchmark, instead of `cargo bench`")
    parser.add_argument("--models", nargs="+", choices=sorted({row.case.model for row in ROWS}))
    parser.add_argument("--unchecked", action="store_true",
                        help="skip the comparison with fusion off")
    args = parser.parse_args()
    rows = [row for row in ROWS if not args.models or row.case.model in args.models]
    manifest = Path(__file__).resolve().parents[1] / "Cargo.toml"
    cargo = ["cargo", "bench", "--quiet", f"--manifest-path={manifest}", "--bench=models", "--"]

    cases = dict.fromkeys(row.case for row in rows)
    with tempfile.TemporaryDirectory() as folder:
        empty_caches(Path(folder, "ours"))
        command = [args.program] if args.program else cargo
        backend = {case: ours(command, case, not args.unchecked) for case in cases}
        print(f"CPU: {processor()}\n")
        print_backend(backend)
        empty_caches(Path(folder, "theirs"))

        # Row by row, since `torch.compile` can take minutes over the last.
        print("| Workload | Figure | Against | Ours | PyTorch | Ratio | Target |")
        print("|---" * 7 + "|")
        for case, peer_mode, target, figure in rows:
            # A compiled decoder keeps a cache of fixed size, so every token costs the same.
            task = "infer" if case.task == "generate" else case.task
            peer = theirs(case._replace(task=task, mode=peer_mode))
            our, their = backend[case][figure], peer[figure.removeprefix("untuned_")]
            verdict = "met" if our / their <= target else "missed"
            print(f"| {' '.join(map(str, case))} | {figure} | {peer_mode} | {our} | {their} "
                  f"| {our / their:.2f} | {target} {verdict} |", flush=True)


if __name__ == "__main__":
    main()
