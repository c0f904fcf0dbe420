"""Turns a text into tokens, with the `tokenizers` library."""

import os
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from engines.adapters.encoded import BYTES_PER_CHARACTER, Encoded, NeedsMemory
from engines.adapters.files import read_text
from engines.datatypes import NUMPY_TYPES
from engines.errors import BadInput, BadOptions, InputTooLarge
from engines.records.adapters import Texts
from engines.records.report import Port

_MOST_CHARACTERS = 1 << 20
_CHARACTERS_PER_TOKEN = 16  # More than nearly any text has.
_MARGIN = 32  # Tokens. Cutting a text changes only those of its last word.

os.environ.setdefault(
    "TOKENIZERS_PARALLELISM", "false"
)  # Its threads would take the model's cores.


def load_tokenizer(path: Path) -> Tokenizer:
    text = read_text(path, "tokenizer")
    try:
        return Tokenizer.from_str(text)
    except BaseException as error:
        raise BadOptions(
            f"The tokenizer must be a Hugging Face tokenizer.json, but cannot be read as one: "
            f"{_words_of(error)}."
        ) from None


class TextEncoder:
    """Of the file's own padding and truncation, only the sides count."""

    def __init__(self, texts: Texts, ports: dict[str, Port], path: Path) -> None:
        self._texts, self._tokenizer = texts, (tokenizer := load_tokenizer(path))
        self._types = {name: NUMPY_TYPES[str(ports[name].datatype)] for name in texts.inputs}
        self._cut_side = (tokenizer.truncation or {}).get("direction", "right")
        is_fixed = texts.least_tokens == texts.most_tokens
        self._pad_side = (is_fixed and (tokenizer.padding or {}).get("direction")) or "right"
        self._special = tokenizer.num_special_tokens_to_add(is_pair=False)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if getattr(tokenizer.model, "dropout", None):  # It is for training, and is random.
            tokenizer.model.dropout = None

    def encode(self, item: str, granted_bytes: int | None = None) -> Encoded:
        encoding, least = self._tokens(item, granted_bytes), self._texts.least_tokens
        if not (count := len(encoding)):
            raise BadInput("has no tokens.")
        start = max(least - count, 0) if self._pad_side == "left" else 0
        encoding.pad(least, direction=self._pad_side, pad_id=self._texts.pad_id or 0)
        first = self._texts.first_position
        rows = {
            "ids": encoding.ids,
            "mask": encoding.attention_mask,
            "types": encoding.type_ids,
            "positions": [0] * start + [*range(first, first + len(encoding) - start)],
        }
        inputs = {
            name: np.array([rows[role]], self._types[name])
            for name, role in self._texts.inputs.items()
        }
        return Encoded(inputs, slice(start, start + count))

    def _tokens(self, text: str, granted_bytes: int | None) -> Encoding:
        """Of a long text, no more is read than the model has room for."""
        most = self._texts.most_tokens
        length = (most + _MARGIN) * _CHARACTERS_PER_TOKEN if most else len(text)
        while True:
            part = text[:length] if self._cut_side == "right" else text[-length:]
            if len(part) > _MOST_CHARACTERS:
                raise InputTooLarge(
                    f"has {len(text):,} characters, but at most {_MOST_CHARACTERS:,} are read."
                )
            if granted_bytes is not None and len(part) * BYTES_PER_CHARACTER > granted_bytes:
                raise NeedsMemory(len(part) * BYTES_PER_CHARACTER)
            try:  # Unlike `encode`, this lets other threads run.
                (encoding,) = self._tokenizer.encode_batch_fast([part], add_special_tokens=False)
            except BaseException as error:
                raise BadInput(f"cannot be tokenized: {_words_of(error)}.") from None
            if len(part) == len(text) or (most and len(encoding) >= most + _MARGIN):
                break
            length *= 4
        if most:
            encoding.truncate(most - self._special, direction=self._cut_side)
        return self._tokenizer.post_process(encoding)


def _words_of(error: BaseException) -> str:
    """The library raises a bare Exception, or for a panic a class that cannot be imported."""
    if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
        raise error
    return str(error)[:200]
