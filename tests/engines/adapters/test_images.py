"""The pixels are those of `transformers`, which shares only Pillow with us."""

import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import transformers
from PIL import Image, ImageOps

from engines.adapters import preprocessor
from engines.adapters.encoded import NeedsMemory
from engines.adapters.images import ImageEncoder
from engines.errors import BadInput, BadOptions, InputTooLarge
from engines.records.adapters import Images
from engines.records.report import Port
from tests.cases.adapted import saved

# Python 3.10 gets an older release, which drops alpha in any case, and needs PyTorch for Segformer.
IS_OLDER = tuple(map(int, transformers.__version__.split(".")[:2])) < (5, 27)
VIT = {"image_processor_type": "ViTImageProcessor", "size": 16}
CLIP = {"image_processor_type": "CLIPImageProcessor", "size": 16, "crop_size": 16}


def encoder(config, *, most_pixels=10**7, channels=3, channels_last=False):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "preprocessor_config.json")
        path.write_bytes(config if isinstance(config, bytes) else json.dumps(config).encode())
        recipe = preprocessor.read_recipe(path)
    layout = {"channels": channels, "channels_last": channels_last}
    ports = {"x": Port(name="x", datatype="FP32", shape=None)}
    return ImageEncoder(Images(input="x", mask=None, recipe=recipe, **layout), ports, most_pixels)


def ours(config, file, **options):
    return encoder(config, **options).encode(file).inputs["x"]


def theirs(config, image):
    name = config.get("image_processor_type") or config["feature_extractor_type"]
    kind = getattr(transformers, name.replace("FeatureExtractor", "ImageProcessor") + "Pil")
    return kind.from_dict(config)(image, return_tensors="np")["pixel_values"]


def noise(width, height, mode="RGB"):
    shape = height, width, len(mode)
    values = np.random.default_rng([width, height]).integers(0, 256, shape, np.uint8)
    return Image.frombytes(mode, (width, height), values.tobytes())


@pytest.mark.parametrize("family", preprocessor._CLASSES)
def test_each_class_has_the_defaults_of_transformers(family):
    if IS_OLDER and family == "Segformer":
        pytest.skip("This transformers needs PyTorch for it")
    config, image = {"image_processor_type": f"{family}ImageProcessor"}, noise(83, 61)

    np.testing.assert_array_equal(ours(config, saved(image)), theirs(config, image), strict=True)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ConvNext", {"size": 28, "crop_pct": 0.875, "resample": 3}),
        ("ConvNext", {"size": {"shortest_edge": 30}, "crop_pct": 0.95}),
        ("ViT", {"size": [12, 20], "resample": 0, "image_mean": 0.1, "image_std": [1, 2, 3]}),
        ("ViT", {"size": {"max_height": 33, "max_width": 47}, "do_normalize": False}),
        ("ViT", {"do_resize": False, "do_rescale": False, "do_normalize": None}),
        ("ViT", {"size": {"shortest_edge": 20}, "rescale_factor": 0.0078, "resample": 1}),
        ("CLIP", {"size": 21, "crop_size": {"height": 32, "width": 17}}),
        ("DeiT", {"size": 25, "crop_size": 20}),
        ("Detr", {"size": 30, "max_size": 50, "do_pad": True, "format": "coco_detection"}),
        ("Detr", {"size": {"shortest_edge": 31, "longest_edge": 47}}),
    ],
)
def test_settings_give_the_numbers_of_transformers_at_any_size(family, settings):
    config = {"feature_extractor_type": f"{family}FeatureExtractor"} | settings
    sizes = np.random.default_rng(0).integers(5, 90, (30, 2)).tolist()

    for image in (noise(*size) for size in [*sizes, (30, 30), (31, 47), (50, 30)]):
        expected = theirs(config, image)
        np.testing.assert_array_equal(ours(config, saved(image)), expected, str(image.size))


def _turned(kind, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return saved(noise(30, 20), kind, exif=exif)


@pytest.mark.parametrize(
    "file",
    [
        saved(noise(30, 20), "JPEG", progressive=True),
        saved(noise(30, 20, "L"), "JPEG"),
        saved(noise(30, 20, "CMYK"), "JPEG"),
        saved(noise(30, 20).quantize(16)),
        saved(noise(30, 20).quantize(16), transparency=3),
        saved(noise(30, 20).convert("1")),
        saved(noise(30, 20, "LA")),
        saved(noise(30, 20, "RGBA")),
        saved(noise(30, 20, "RGBA"), "WEBP"),
        saved(noise(30, 20), "WEBP", save_all=True, append_images=[noise(30, 20, "L")]),
        *(_turned(kind, orientation) for kind in ("JPEG", "PNG", "WEBP") for orientation in (3, 6)),
        *(_turned("JPEG", orientation) for orientation in (0, 2, 4, 5, 7, 8)),
    ],
    ids=lambda file: f"{Image.open(io.BytesIO(file)).mode}",
)
def test_files_as_people_save_them_give_what_transformers_gives(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))

    np.testing.assert_array_equal(ours(VIT, file), theirs(VIT, image.convert("RGB")))
    if not (IS_OLDER and image.has_transparency_data):  # This one converts by itself.
        np.testing.assert_array_equal(ours(CLIP, file), theirs(CLIP, image))


def test_a_mistyped_exif_tag_does_not_keep_an_image_from_being_turned():
    (exif := Image.Exif()).update({0x0112: 6, 0x010F: "A maker"})
    file = saved(noise(30, 20), "JPEG", exif=exif)
    as_rational = file.replace(b"\x01\x0f\0\2\0\0\0\x08", b"\x01\x0f\0\5\0\0\0\x01")

    assert as_rational != file
    np.testing.assert_array_equal(ours(VIT, as_rational), ours(VIT, _turned("JPEG", 6)))


def test_grey_in_16_bits_is_not_clipped_to_white():
    grey = noise(30, 20, "L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)

    np.testing.assert_array_equal(ours(VIT, saved(deep)), ours(VIT, saved(grey)))


def test_the_graph_decides_the_layout_and_the_channels():
    image = noise(30, 20)
    planes = ours(VIT, saved(image))

    last = ours(VIT, saved(image), channels_last=True)
    np.testing.assert_array_equal(last, planes.transpose(0, 2, 3, 1))
    grey = ours(VIT, saved(image), channels=1)
    np.testing.assert_array_equal(grey, theirs(VIT, image.convert("L").convert("RGB"))[:, :1])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_damaged_file_is_bad_input_and_never_a_bug(kind):
    file, rng, vit = _turned(kind, 6), np.random.default_rng(0), encoder(VIT)
    for length in range(0, len(file) - 30, 13):
        with pytest.raises(BadInput, match=r"JPEG, PNG or WebP|damaged or cut off"):
            vit.encode(file[:length])
    for _ in range(300):
        spoilt = bytearray(file)
        spoilt[rng.choice([rng.integers(200), -rng.integers(60)])] = rng.integers(256)
        try:
            assert vit.encode(bytes(spoilt)).inputs["x"].shape == (1, 3, 16, 16)
        except BadInput:
            continue


def test_other_formats_are_refused():
    with pytest.raises(BadInput, match=r"JPEG, PNG or WebP file.*GIF8"):
        ours(VIT, saved(noise(9, 9), "GIF"))


def test_size_is_judged_from_the_header_and_after_resizing():
    header = saved(Image.new("1", (2000, 1000)))[:60]

    with pytest.raises(InputTooLarge, match="2,000 x 1,000 pixels, but the limit is 1,000,000"):
        ours(VIT, header, most_pixels=10**6)
    with pytest.raises(InputTooLarge, match="1 x 5,000 pixels, and 16 x 80,000 resized"):
        ours(CLIP, saved(Image.new("L", (1, 5000))), most_pixels=10**6)
    with pytest.raises(NeedsMemory) as asked:
        encoder(VIT).encode(header, granted_bytes=10**6)
    assert asked.value.args[0] > 2000 * 1000 * 8


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (
            VIT | {"do_flip_channel_order": True},
            '"do_flip_channel_order", which tensorgate does not',
        ),
        (VIT | {"do_pad": True, "size_divisor": 32}, '"do_pad", "size_divisor"'),
        (VIT | {"crop_pct": 0.9}, '"crop_pct"'),
        ({"image_processor_type": "DonutImageProcessor"}, '"DonutImageProcessor"'),
        ({"feature_extractor_type": "WhisperFeatureExtractor"}, '"WhisperFeatureExtractor"'),
        ({"size": 224}, 'no image_processor_type, which would decide "image_mean", "image_std"'),
        ({"size": 9, "do_center_crop": True, "do_normalize": False}, 'would decide "size"'),
        (VIT | {"size": {"longest_edge": 5}}, '"size": expected height and width, or'),
        (VIT | {"size": -1}, '"size"'),
        (VIT | {"resample": "soft"}, '"resample"'),
        (VIT | {"image_std": [1, 0, 1]}, '"image_std": expected no zero'),
        (VIT | {"do_center_crop": True}, '"crop_size"'),
        ({"hidden_size": 384}, "must be a preprocessor_config.json"),
        (b"{", "must be JSON"),
    ],
)
def test_a_setting_that_would_not_be_followed_is_refused_by_name(config, words):
    with pytest.raises(BadOptions) as refusal:
        encoder(config)

    assert words in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_may_be_saved_by_any_editor(encoding):
    file = saved(noise(30, 20))
    text = json.dumps(VIT | {"do_pad": None}, indent=2).replace("\n", "\r\n")

    np.testing.assert_array_equal(ours(text.encode(encoding), file), ours(VIT, file))
