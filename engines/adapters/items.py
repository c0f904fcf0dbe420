"""Sentences and images to try a model on: a user's samples, or made-up ones."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from engines.adapters.encoded import Encoder
from engines.adapters.encoders import open_encoder
from engines.adapters.files import read_texts
from engines.datatypes import Array
from engines.errors import BadInput, BadOptions
from engines.records.signature import Signature
from engines.records.submission import MOST_SAMPLE_LINES

_USUAL_SIZE = 480, 640
SENTENCES = (
    "Hello.",
    "The train to the coast leaves at half past nine.",
    "Bake the bread until it sounds hollow, and let it cool on a rack before you cut it.",
    "What is the capital of Portugal, and how many people live there?",
    "Prices rose by 3.5% in March; the bank's governor called that naïve, but kept the rate as is.",
)


@dataclass
class Items:
    """Reads samples for a model with an adapter."""

    signature: Signature
    tokenizer: Path | None

    @cached_property
    def encoder(self) -> Encoder:
        return open_encoder(self.signature, self.tokenizer)

    def read(self, path: Path) -> list[str] | list[bytes]:
        """An image, or the lines of a file that are not blank."""
        assert self.signature.adapter
        if self.signature.adapter.images:
            return [path.read_bytes()]
        lines = read_texts(path)
        if not 0 < len(lines) <= MOST_SAMPLE_LINES:
            raise BadOptions(
                f"Expected from 1 to {MOST_SAMPLE_LINES:,} lines of text, but got {len(lines):,}."
            )
        return lines

    def tensors(self, path: Path) -> Iterator[dict[str, Array]]:
        for number, item in enumerate(self.read(path), 1):
            try:
                yield self.encoder.encode(item).inputs
            except BadInput as error:
                subject = f"Text {number:,}" if isinstance(item, str) else "The image"
                raise BadOptions(f"{subject} {error}") from None

    def made_up(self) -> list[str] | list[bytes]:
        assert self.signature.adapter
        if not (images := self.signature.adapter.images):
            return list(SENTENCES)
        height, width = _USUAL_SIZE
        if not (images.recipe.size or images.recipe.crop):
            usual = self.signature.profiles[0][images.input].opt
            height, width = usual[1:3] if images.channels_last else usual[2:]
        return [made_up_image(seed, height, width) for seed in range(4)]


def made_up_image(seed: int, height: int = _USUAL_SIZE[0], width: int = _USUAL_SIZE[1]) -> bytes:
    """Soft patches of color, as a PNG file."""
    from PIL import Image

    patches = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(patches).resize((width, height)).save(file, "PNG", compress_level=1)
    return file.getvalue()
