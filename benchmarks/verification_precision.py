"""Measures what FP16 or BF16 costs MiniLM and ResNet-50 in accuracy, and saves in plan size.

Usage: python -m benchmarks.verification_precision FOLDER [fp16|bf16]

Accuracy is that of the rounding evaluator, on inputs that the conversion has not seen. Plans need
tensorrt-rtx.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.verification_harness import RTX, default_profiles, load, plan_bytes
from engines.reference.evaluator import Evaluator
from engines.rewrites.precision import convert_precision
from engines.rules import infer

SENTENCES = [
    "hello",
    "the cat sat on the mat .",
    "how do i convert a model to half precision ?",
    "interest rates rose again in march , and the markets fell .",
    "she walked along the river until the lights of the town were far behind her .",
    "the patient was given two doses of the drug , one in the morning and one at night .",
    "to be or not to be , that is the question .",
    "water is made of hydrogen and oxygen . " * 20,
]


def sentences():
    words = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "vocab.txt")).read_text().splitlines()
    numbers = {word: number for number, word in enumerate(words)}
    rows = [[numbers[word] for word in f"[CLS] {text} [SEP]".split()] for text in SENTENCES]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    return {"input_ids": ids, "attention_mask": (ids > 0) * 1, "token_type_ids": ids * 0}


def images(count=32):
    """Noise with spectra from flat to steep, which the network puts in many different classes."""
    rng = np.random.default_rng(1)
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(224), np.fft.fftfreq(224))) + 1 / 224
    slopes = np.linspace(0, 3, count).reshape(-1, 1, 1, 1)
    spectra = np.fft.rfft2(rng.standard_normal((count, 3, 224, 224))) / frequency**slopes
    pixels = np.fft.irfft2(spectra)
    return {"pixel_values": (pixels / pixels.std((1, 2, 3), keepdims=True)).astype(np.float32)}


def lowest_cosine(a, b):
    lengths = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return float(((a * b).sum(-1) / lengths).min())


def describe_embeddings(inputs, exact, rounded):
    mask = inputs["attention_mask"]
    pooled = [(x.astype(float) * mask[..., None]).sum(1) for x in (exact, rounded)]
    tokens = [x.astype(float)[mask > 0] for x in (exact, rounded)]
    return (
        f"lowest cosine {lowest_cosine(*pooled):.6f} for a sentence, "
        f"{lowest_cosine(*tokens):.6f} for a token"
    )


def describe_classes(_inputs, exact, rounded):
    classes, changed = exact.argmax(1), exact.argmax(1) != rounded.argmax(1)
    leads = np.diff(np.sort(exact)[changed, -2:]).ravel()
    return (
        f"top-1 class kept on {(~changed).sum()} of {len(classes)} images "
        f"({len(set(classes))} different classes); its lead in FP32 where it changed: {leads}"
    )


def main() -> None:
    folder, precision = Path(sys.argv[1]), "".join(sys.argv[2:]) or "fp16"
    for name, inputs, describe in (
        ("minilm", sentences(), describe_embeddings),
        ("resnet50", images(), describe_classes),
    ):
        model = load(folder / f"{name}.onnx")
        profiles = default_profiles(model)
        converted = convert_precision(model, infer(model), precision, profiles, [], RTX)
        kept = sum(rewrite.code == "kept-fp32" for rewrite in converted.rewrites)
        (exact,), (rounded,) = (Evaluator(m).run(inputs).values() for m in (model, converted.model))
        print(f"{name}: {kept} nodes kept in FP32; {describe(inputs, exact, rounded)}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            before, after = (
                plan_bytes(m, profiles, Path(scratch, side))
                for side, m in (("before", model), ("after", converted.model))
            )
        print(f"{name}: plan of {after:,} bytes, {after / before:.1%} of {before:,}", flush=True)


if __name__ == "__main__":
    main()
