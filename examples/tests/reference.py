#!/usr/bin/env python3
"""Draw the test picture, and write PyTorch's answers to `data`.

Needs torch, timm and sentence-transformers, and downloads the three models.
"""

import json
from pathlib import Path

import timm
import torch
from PIL import Image, ImageDraw
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

DATA = Path(__file__).parent / "data"
TEXTS = [
    "A cat sleeps on the sofa.",
    "",
    "ÉTÉ à Zürich:\tΟΔΟΣ, 東京タワー & 한국어… isn't un\u00adbelievably $3.50 🙂 " + "z" * 101,
    " ".join(f"Step {number} comes next." for number in range(60)),
]


def traffic_light() -> Image.Image:
    image = Image.new("RGB", (301, 412), (135, 190, 235))
    draw = ImageDraw.Draw(image)
    draw.rectangle((141, 300, 160, 412), (90, 90, 90))
    draw.rounded_rectangle((105, 80, 195, 320), 14, (25, 25, 25))
    for top, colour in [(95, "red"), (170, "orange"), (245, "limegreen")]:
        draw.ellipse((120, top, 180, top + 60), colour)
    return image


def write(name: str, rows: list[object]) -> None:
    lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
    (DATA / name).write_text("".join(lines), encoding="utf-8")


def rounded(values: list[float]) -> list[float]:
    return [round(value, 6) for value in values]


def answer_logits() -> list[object]:
    """Every 128th logit, of each of the first tokens of an answer."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    chat = "<|im_start|>user\nName the capital of France.<|im_end|>\n<|im_start|>assistant\n"
    prompt = AutoTokenizer.from_pretrained(name)(chat, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    answer = model.generate(**prompt, max_new_tokens=4, do_sample=False, output_logits=True,
                            return_dict_in_generate=True)
    return [rounded(logits[0, ::128].tolist()) for logits in answer.logits]


def main() -> None:
    image = traffic_light()
    image.save(DATA / "traffic-light.png", optimize=True)
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet))
    with torch.inference_mode():
        write("logits.jsonl", [rounded(resnet(prepare(image)[None])[0].tolist())])

    minilm = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    write("texts.jsonl", list(TEXTS))
    write("vectors.jsonl", [rounded(vector.tolist()) for vector in minilm.encode(TEXTS)])
    write("answer.jsonl", answer_logits())


if __name__ == "__main__":
    main()
