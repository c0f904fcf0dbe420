"""Small models that take images or text, and the files that go with them."""

import io
import json

import numpy as np
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.cases.graphs import proto

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "the",
    "cat",
    "dog",
    "sleeps",
    "barks",
    "on",
    "a",
    "mat",
]
MOST_TOKENS = 64
_RNG = np.random.default_rng(0)
TABLE = _RNG.standard_normal((len(WORDS), 4), np.float32)
POSITIONS = _RNG.standard_normal((MOST_TOKENS, 4), np.float32)
PREPROCESSOR = {
    "image_processor_type": "ViTImageProcessor",
    "size": {"height": 8, "width": 8},
    "image_mean": [0.5, 0.5, 0.5],
    "image_std": [0.5, 0.5, 0.5],
}
COLORS = "red\ngreen\nblue\n"


def tokenizer(words=WORDS):
    made = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    made.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    # As in MiniLM's file. Neither is the graph's.
    made.enable_padding(length=8)
    made.enable_truncation(8)
    return made.to_str()


def encoder(*, heeds_mask=True):
    """Each token's vector gets the sum of all, so padding shows unless it is masked."""
    return proto(
        f"""(int64[b, s] input_ids, int64[b, s] attention_mask) => (float[b, s, 4] hidden) {{
            length = Shape<start = 1>(input_ids)
            places = Slice(positions, zero, length, zero)
            words = Gather(table, input_ids)
            placed = Add(words, places)
            flat = Cast<to = 1>(attention_mask)
            mask = Unsqueeze(flat, two)
            kept = Mul(placed, {"mask" if heeds_mask else "unit"})
            context = ReduceSum(kept, one)
            hidden = Add(placed, context)
        }}""",
        table=TABLE,
        positions=POSITIONS,
        zero=[0],
        one=[1],
        two=[2],
        unit=np.float32(1),
    )


def hidden_of(text):
    """What `encoder` gives for a text alone, with none of our code and none of the library's."""
    ids = [WORDS.index(word) if word in WORDS else 1 for word in text.lower().split()]
    placed = TABLE[[2, *ids[: MOST_TOKENS - 2], 3]]
    placed = placed + POSITIONS[: len(placed)]
    return placed + placed.sum(0)


def embedding_of(text):
    mean = hidden_of(text).mean(0)
    return mean / np.linalg.norm(mean)


def color_meter(batch="n"):
    """Its three scores are the mean of each channel."""
    return proto(
        f"""(float[{batch}, 3, 8, 8] pixels) => (float[{batch}, 3] scores) {{
            scores = ReduceMean<keepdims = 0>(pixels, axes)
        }}""",
        axes=[2, 3],
    )


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def plain(color, kind="PNG", size=(40, 30)):
    return saved(Image.new("RGB", size, color), kind)


def upload(server, name, model, *, samples=(), options=None, **companions):
    """A dict is sent as JSON."""
    files = [("model", ("model.onnx", model.SerializeToString()))]
    for part, content in companions.items():
        files.append((part, (part, json.dumps(content) if isinstance(content, dict) else content)))
    files += [("sample", sample) for sample in samples]
    params = {"wait": True} | (options or {})
    return server.http.put(f"/api/v1/models/{name}", files=files, params=params)


def deploy(*arguments, **parts):
    response = upload(*arguments, **parts)
    assert response.status_code == 201, response.text
    return response.json()
