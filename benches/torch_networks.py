"""The networks of `models/networks`, as a PyTorch user writes them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional


def mnist_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10),
    )


def unet_stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU(),
    )


class Unet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = (512, 256, 128)
        self.first = unet_stage(3, 64)
        self.down = nn.ModuleList(unet_stage(it // 2, it) for it in reversed(widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(it, it // 2, 2, 2) for it in widths)
        self.up = nn.ModuleList(unet_stage(it, it // 2) for it in widths)
        self.head = nn.Conv2d(64, 2, 1)

    def forward(self, images: Tensor) -> Tensor:
        x, skips = self.first(images), []
        for stage in self.down:
            skips.append(x)
            x = stage(functional.max_pool2d(x, 2))
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x).flatten(1)


class ChannelsLast(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(),
                                 nn.Linear(4 * width, width))
        self.gain = nn.Parameter(torch.full([width], 0.1))

    def forward(self, x: Tensor) -> Tensor:
        y = self.mlp(self.depthwise(x).permute(0, 2, 3, 1)) * self.gain
        return x + y.permute(0, 3, 1, 2)


def convnext() -> nn.Module:
    layers = [nn.Conv2d(3, 96, 4, 4)]
    for width, count in [(96, 3), (192, 3), (384, 9), (768, 3)]:
        if width > 96:
            layers += [ChannelsLast(nn.LayerNorm(width // 2)), nn.Conv2d(width // 2, width, 2, 2)]
        layers += [ConvNextBlock(width) for _ in range(count)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), projection(768, 1000))


def projection(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs, bias=False)


class GptLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.out = nn.LayerNorm(768), nn.Linear(768, 768)
        self.qkv = nn.ModuleList(nn.Linear(768, 768) for _ in range(3))
        self.mlp = nn.Sequential(nn.LayerNorm(768), nn.Linear(768, 3072), nn.GELU(),
                                 nn.Linear(3072, 768))

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        heads = [it(normed).unflatten(-1, (12, 64)).transpose(1, 2) for it in self.qkv]
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.token = nn.Embedding(50304, 768)
        self.position = nn.Parameter(torch.randn(1, 1024, 768))
        layers = [GptLayer() for _ in range(12)]
        self.body = nn.Sequential(*layers, nn.LayerNorm(768), projection(768, 50304))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.body(self.token(tokens) + self.position).flatten(0, 1)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(512, 512, 2, batch_first=True), projection(512, 100)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0]).flatten(0, 1)


class CausalAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.ParameterList(torch.randn(4, 16, 4096, 64) for _ in range(2))

    def forward(self, queries: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(queries, *self.memory, is_causal=True)


class DecoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.RMSNorm(2048), projection(2048, 3072))
        self.cache = nn.ParameterList(torch.randn(1, 8, 1023, 64) for _ in range(2))
        self.out, self.norm = projection(2048, 2048), nn.RMSNorm(2048)
        self.gate, self.up = projection(2048, 8192), projection(2048, 8192)
        self.down = projection(8192, 2048)

    def forward(self, x: Tensor) -> Tensor:
        queries, *new = self.qkv(x).view(1, 48, 1, 64).split([32, 8, 8], 1)
        memory = [torch.cat(pair, 2) for pair in zip(self.cache, new, strict=True)]
        attended = functional.scaled_dot_product_attention(queries, *memory, enable_gqa=True)
        x = x + self.out(attended.reshape(1, 1, 2048))
        normed = self.norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


def decoder() -> nn.Module:
    return nn.Sequential(*(DecoderLayer() for _ in range(16)), projection(2048, 32000))


class Model(NamedTuple):
    build: Callable[[], nn.Module]
    # Each with its batch size.
    tasks: list[tuple[str, int]]
    sample: tuple[int, ...] = (3, 224, 224)
    # The rows of output for a sample, and their classes. Without classes, the loss is the mean
    # squared error of that many values.
    rows: int = 1
    classes: int = 1000
    optimizer: str = "adamw"
    has_images: bool = True
    # Whether it trains under autocast to bf16.
    is_mixed: bool = False


TRAIN, INFER = ("train", 64), ("infer", 64)
MODELS = {
    "resnet50": Model(torchvision.models.resnet50, [TRAIN, INFER, ("infer", 1)], optimizer="sgd"),
    "vgg16": Model(torchvision.models.vgg16, [INFER]),
    "mobilenet_v2": Model(torchvision.models.mobilenet_v2, [TRAIN, INFER], optimizer="sgd"),
    "mnist": Model(mnist_cnn, [TRAIN], (1, 28, 28), classes=10, optimizer="sgd"),
    "unet": Model(Unet, [("train", 16)], (3, 256, 256), 2 * 256 * 256, classes=0),
    "convnext": Model(convnext, [TRAIN]),
    "gpt2": Model(Gpt, [("train", 8), ("infer", 8)], (1024,), 1024, 50304, has_images=False),
    "lstm": Model(Recurrent, [TRAIN], (128, 512), 128, 100, has_images=False),
    "attention": Model(CausalAttention, [("infer", 4), ("backward", 4)], (16, 4096, 64),
                       has_images=False),
    "decode": Model(decoder, [("infer", 1)], (1, 2048), has_images=False),
}
for name in ["resnet50", "gpt2"]:
    MODELS[f"{name}_autocast"] = MODELS[name]._replace(tasks=MODELS[name].tasks[:1], is_mixed=True)
