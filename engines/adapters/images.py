"""Turns a JPEG, a PNG or a WebP file into the pixels that a model was trained on."""

import io
import struct
import warnings

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from engines.adapters.encoded import Encoded, NeedsMemory
from engines.datatypes import NUMPY_TYPES, Array
from engines.errors import BadInput, InputTooLarge
from engines.records.adapters import Images, Size
from engines.records.report import Port

_FORMATS = "JPEG", "PNG", "WEBP"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DAMAGE = OSError, ValueError, SyntaxError, EOFError, TypeError, IndexError, struct.error
# Pillow keeps four bytes a pixel. A decoder's own buffers, a rotation and a change of mode each
# make a copy, of which three can exist at once.
_BYTES_PER_PIXEL = 16

Image.MAX_IMAGE_PIXELS = None  # `most_pixels` takes its place.
warnings.filterwarnings("ignore", module=r"PIL\.")  # Of odd metadata, which any client can send.


class ImageEncoder:
    def __init__(self, images: Images, ports: dict[str, Port], most_pixels: int) -> None:
        self._images, self._recipe, self._most_pixels = images, images.recipe, most_pixels
        self._mask = ports[images.mask] if images.mask else None
        self._levels = _levels(images).astype(NUMPY_TYPES[str(ports[images.input].datatype)])

    def encode(self, item: bytes, granted_bytes: int | None = None) -> Encoded:
        try:
            with Image.open(io.BytesIO(item), formats=_FORMATS) as file:
                needed = self._pixels_at_peak(file) * _BYTES_PER_PIXEL + len(item)
                if granted_bytes is not None and needed > granted_bytes:
                    raise NeedsMemory(needed)
                image = self._cropped(self._resized(_upright(self._in_mode(file), file)))
                bands = [np.asarray(band) for band in image.split()]
        except UnidentifiedImageError:
            raise BadInput(
                f"must be a JPEG, PNG or WebP file, but is {len(item):,} bytes that start with "
                f"{item[:12]!r}."
            ) from None
        except _DAMAGE as error:
            raise BadInput(f"is damaged or cut off: {str(error)[:200]}.") from None
        planes = [levels.take(band) for levels, band in zip(self._levels, bands, strict=True)]
        pixels = np.stack(planes, -1 if self._images.channels_last else 0)[None]
        inputs = {self._images.input: pixels}
        if mask := self._mask:
            declared = zip(mask.shape or (), (1, *bands[0].shape), strict=True)
            shape = [dim if isinstance(dim, int) else size for dim, size in declared]
            inputs[mask.name] = np.ones(shape, NUMPY_TYPES[str(mask.datatype)])
        return Encoded(inputs)

    def _pixels_at_peak(self, file: Image.Image) -> int:
        """From the header alone. A long, thin image grows when its short edge is resized."""
        (width, height), most = file.size, self._most_pixels
        upright, turned = (_new_size(self._recipe.size, *s) for s in (file.size, file.size[::-1]))
        # Pillow resizes one axis first.
        resized = max(upright[0] * max(upright[1], height), turned[0] * max(turned[1], width))
        if max(width * height, upright[0] * upright[1]) > most:
            grown = (
                "" if width * height > most else f", and {upright[0]:,} x {upright[1]:,} resized"
            )
            raise InputTooLarge(
                f"has {width:,} x {height:,} pixels{grown}, but the limit is {most:,} "
                f"(--max-pixels)."
            )
        crop_height, crop_width = self._recipe.crop or (0, 0)
        return width * height + resized + 2 * max(upright[0] * upright[1], crop_height * crop_width)

    def _in_mode(self, image: Image.Image) -> Image.Image:
        if image.mode.startswith("I"):  # Grey in 16 bits, which `convert` would clip to white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if self._recipe.on_white and image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        mode = "RGB" if self._images.channels == 3 else "L"
        return image if image.mode == mode else image.convert(mode)

    def _resized(self, image: Image.Image) -> Image.Image:
        size = _new_size(self._recipe.size, *image.size)
        return image if size == image.size else image.resize(size, self._recipe.resample)

    def _cropped(self, image: Image.Image) -> Image.Image:
        """Pillow fills what lies outside a small image with black."""
        if not self._recipe.crop:
            return image
        height, width = self._recipe.crop
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return image.crop((left, top, left + width, top + height))


def _upright(image: Image.Image, file: Image.Image) -> Image.Image:
    """Pillow's own function also writes the EXIF data anew, which fails on any mistyped tag."""
    turn = _TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _levels(images: Images) -> Array:
    """What each of the 256 values of each channel becomes, rounded where `transformers` rounds."""
    recipe = images.recipe
    levels = np.tile(np.arange(256.0), (images.channels, 1))
    levels = (levels * (1 if recipe.scale is None else recipe.scale)).astype(np.float32)
    if recipe.mean and recipe.std:
        mean, std = (np.array(each, np.float32)[:, None] for each in (recipe.mean, recipe.std))
        levels = (levels - mean) / std
    return levels


def _new_size(size: Size | None, width: int, height: int) -> tuple[int, int]:
    """The width and the height."""
    if size is None:
        return width, height
    if size.width and size.height:
        return size.width, size.height
    if size.max_width and size.max_height:
        factor = min(size.max_height / height, size.max_width / width)
        return max(int(width * factor), 1), max(int(height * factor), 1)
    assert size.shortest_edge
    short, long = sorted((width, height))
    edge: float = size.shortest_edge
    if size.longest_edge and long / short * edge > size.longest_edge:
        edge = size.longest_edge * short / long
    if round(edge) != short:
        short, long = max(round(edge), 1), int(edge * long / short)
    return (short, long) if width <= height else (long, short)
