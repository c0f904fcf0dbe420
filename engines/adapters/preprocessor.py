"""Reads a Hugging Face preprocessor_config.json, as the Pillow backend of `transformers` does.

A file names a class, and leaves out the settings that are that class's defaults.
"""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError

from engines.adapters.files import read_text
from engines.errors import BadOptions
from engines.records.adapters import Recipe, Size
from engines.records.report import Record
from engines.text import quote, quote_all

_BILINEAR, _BICUBIC = 2, 3
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "do_convert_rgb": True,
}
_CROPPED = {"default_to_square": False, "do_center_crop": True, "crop_size": 224}
_CLIP = _OPENAI | _CROPPED
_MOBILENET = _HALVES | _CROPPED | {"size": 256, "resample": _BILINEAR}
_DETR = _IMAGENET | {
    "size": 800,
    "max_size": 1333,
    "default_to_square": False,
    "resample": _BILINEAR,
}
_CLASSES: dict[str, dict[str, Any]] = {
    "Beit": _HALVES | {"crop_size": 224},
    "Bit": _CLIP,
    "Blip": _OPENAI | {"size": 384},
    "ChineseCLIP": _CLIP,
    "CLIP": _CLIP,
    "ConditionalDetr": _DETR,
    "ConvNext": _HALVES | {"size": 384, "default_to_square": False, "crop_pct": 224 / 256},
    "DeformableDetr": _DETR,
    "DeiT": _HALVES | {"size": 256, "do_center_crop": True, "crop_size": 224},
    "Detr": _DETR,
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "OwlViT": _OPENAI | {"size": 768, "crop_size": 768},
    "Pvt": _IMAGENET,
    "Segformer": _IMAGENET | {"size": 512, "resample": _BILINEAR},
    "Siglip": _HALVES
    | {"size": {"height": 224, "width": 224}, "default_to_square": False, "do_convert_rgb": True},
    "ViT": _HALVES | {"resample": _BILINEAR},
}
_CLASS_KEYS = "image_processor_type", "feature_extractor_type"
# These concern annotations, or where the tensors are put.
_WITHOUT_EFFECT = {
    *_CLASS_KEYS,
    "_valid_processor_keys",
    "data_format",
    "device",
    "disable_grouping",
    "do_convert_annotations",
    "do_reduce_labels",
    "format",
    "processor_class",
    "reduce_labels",
    "return_segmentation_masks",
    "return_tensors",
}
# DETR pads the images of a batch to the largest, which changes nothing for an image alone.
_DETR_PADDING = {"do_pad", "pad_and_return_pixel_mask"}
_SIZE_FORMS = (
    {"height", "width"},
    {"shortest_edge"},
    {"shortest_edge", "longest_edge"},
    {"max_height", "max_width"},
)
_WARPED_FROM = 384  # From this size, ConvNeXt's class does not crop.

_Pixels = Annotated[int, Field(gt=0, le=1 << 14)]
_Size = _Pixels | tuple[_Pixels, _Pixels] | dict[str, _Pixels | None]


class _Settings(Record):
    model_config = ConfigDict(allow_inf_nan=False)

    do_convert_rgb: bool = False
    do_resize: bool = True
    size: _Size = 224
    default_to_square: bool = True
    resample: int = Field(_BICUBIC, ge=0, le=5)
    do_center_crop: bool = False
    crop_size: _Size | None = None
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: float | list[float]
    image_std: float | list[float]
    # Only some classes have these.
    crop_pct: float | None = Field(None, ge=0.1, le=2)
    max_size: _Pixels | None = None


def read_recipe(path: Path) -> Recipe:
    """Raises BadOptions, which names any setting that would not be followed."""
    given = _document(path)
    defaults = _defaults(given)
    known = _Settings.model_fields.keys() - ({"crop_pct", "max_size"} - defaults.keys())
    harmless = _WITHOUT_EFFECT | (_DETR_PADDING if defaults is _DETR else set())
    if unknown := [key for key, value in given.items() if value and key not in known | harmless]:
        raise BadOptions(
            f"The preprocessor sets {quote_all(unknown)}, which tensorgate does not implement."
        )
    # A null switches a step off, and leaves any other setting to the class.
    chosen = {
        key: False if value is None else value
        for key, value in given.items()
        if key in known and (value is not None or key.startswith("do_"))
    }
    try:
        return _recipe(_Settings.model_validate(defaults | chosen))
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise _bad(name, error.errors()[0]["msg"].lower(), given[name]) from None


def _document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path, "preprocessor"))
    except (ValueError, RecursionError) as error:
        raise BadOptions(f"The preprocessor must be JSON, but is not: {error}.") from None
    if not isinstance(document, dict) or document.keys().isdisjoint(
        {*_CLASS_KEYS, *_Settings.model_fields}
    ):
        raise BadOptions(
            "The preprocessor must be a preprocessor_config.json, but has none of its settings."
        )
    return document


def _defaults(given: dict[str, Any]) -> dict[str, Any]:
    if named := next(filter(None, map(given.get, _CLASS_KEYS)), None):
        family = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(named))
        if family not in _CLASSES:
            raise BadOptions(
                f"The preprocessor's class is {quote(named)}, which tensorgate does not implement. "
                f"It has those of {', '.join(_CLASSES)}."
            )
        return _CLASSES[family]
    # `transformers` would take the class from the model. Classes differ in just these cases.
    unclear = [key for key in _HALVES if given.get("do_normalize", True) and key not in given]
    is_cropped = given.get("do_center_crop") or "crop_pct" in given
    if ("size" not in given and given.get("do_resize", True)) or (
        is_cropped and isinstance(given.get("size"), int)
    ):
        unclear.append("size")
    if unclear:
        raise BadOptions(
            f"The preprocessor has no image_processor_type, which would decide {quote_all(unclear)}"
            f". Add that, as in ViTImageProcessor."
        )
    return _CLASSES["ViT"]


def _recipe(settings: _Settings) -> Recipe:
    size = crop = None
    if settings.do_center_crop:
        crop = _size("crop_size", settings.crop_size, _SIZE_FORMS[:1], is_square=True)
    if settings.do_resize:
        forms = _SIZE_FORMS[1:2] if settings.crop_pct else _SIZE_FORMS
        size = _size("size", settings.size, forms, is_square=settings.default_to_square)
        if isinstance(settings.size, int) and size.shortest_edge:
            size = size.model_copy(update={"longest_edge": settings.max_size})
        if settings.crop_pct and (edge := size.shortest_edge):
            if crop:
                raise _bad("do_center_crop", "expected false beside crop_pct", True)
            size = Size(height=edge, width=edge)
            if edge < _WARPED_FROM:
                size, crop = Size(shortest_edge=int(edge / settings.crop_pct)), size
    mean, std = (
        x if isinstance(x, list) else [x] for x in (settings.image_mean, settings.image_std)
    )
    if settings.do_normalize and 0 in std:
        raise _bad("image_std", "expected no zero", settings.image_std)
    return Recipe.model_validate(
        {
            "on_white": settings.do_convert_rgb,
            "size": size,
            "resample": settings.resample,
            "crop": crop and (crop.height, crop.width),
            "scale": settings.rescale_factor if settings.do_rescale else None,
            "mean": mean if settings.do_normalize else None,
            "std": std if settings.do_normalize else None,
        }
    )


def _size(name: str, given: _Size | None, forms: tuple[set[str], ...], *, is_square: bool) -> Size:
    if isinstance(given, int):
        sizes = {"height": given, "width": given} if is_square else {"shortest_edge": given}
    elif isinstance(given, tuple):
        sizes = {"height": given[0], "width": given[1]}
    else:
        sizes = {key: value for key, value in (given or {}).items() if value}
    if set(sizes) not in forms:
        expected = ", or ".join(" and ".join(sorted(form)) for form in forms)
        raise _bad(name, f"expected {expected}", given)
    return Size(**sizes)


def _bad(name: str, expected: str, value: object) -> BadOptions:
    return BadOptions(f"The preprocessor's {quote(name)}: {expected}, but got {quote(value)}.")
