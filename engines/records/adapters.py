"""How a model takes sentences or image files, once that has been fitted to its graph."""

from typing import Literal

from engines.records.report import Record

# The files that may come with a model: the names of an upload's parts, and of the flags.
Companion = Literal["tokenizer", "preprocessor", "labels"]
TokenInput = Literal["ids", "mask", "types", "positions"]
EMBEDDING = "embedding"
MOST_PIXELS = 64_000_000  # By default. A phone's photographs have up to 50 million.


class Size(Record):
    """In pixels, in one of the four forms of a preprocessor_config.json."""

    height: int | None = None
    width: int | None = None
    shortest_edge: int | None = None
    longest_edge: int | None = None
    max_height: int | None = None
    max_width: int | None = None


class Recipe(Record):
    """What is done to an image, in this order. A step that is None is left out."""

    on_white: bool  # Whether transparent pixels are laid on white. Otherwise alpha is dropped.
    size: Size | None
    resample: int  # As Pillow numbers its filters.
    crop: tuple[int, int] | None  # The height and the width.
    scale: float | None
    mean: list[float] | None
    std: list[float] | None

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The height and the width of every result, if the image does not decide them."""
        size = self.size
        if self.crop or not (size and size.height and size.width):
            return self.crop
        return size.height, size.width


class Images(Record):
    input: str
    mask: str | None  # An input that tells pixels from padding, of which there is none.
    channels: int
    channels_last: bool
    recipe: Recipe


class Texts(Record):
    inputs: dict[str, TokenInput]
    least_tokens: int  # A shorter text is padded.
    most_tokens: int | None  # A longer one is truncated.
    pad_id: int | None  # None if the tokenizer names no token for padding.
    first_position: int
    token_axes: dict[str, list[int]]  # Those of each output that are as long as the text.
    table_bytes: int  # What the loaded tokenizer takes.
    # Up to this length, verification has shown that padding changes no result.
    pads_to: int = 0


class Embedding(Record):
    source: str  # The model's output that it is made of.
    pooling: Literal["mean", "cls"] | None
    normalize: bool


class Adapter(Record):
    """It has either `texts` or `images`."""

    texts: Texts | None = None
    images: Images | None = None
    embedding: Embedding | None = None

    @property
    def inputs(self) -> list[str]:
        """Those of the model that it fills."""
        if self.images:
            return list(filter(None, [self.images.input, self.images.mask]))
        assert self.texts
        return list(self.texts.inputs)

    @property
    def kind(self) -> Literal["text", "image"]:
        """Also the name of the one input that clients see."""
        return "text" if self.texts else "image"
