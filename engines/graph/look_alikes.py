"""What people send by mistake in place of a model, known by its first bytes."""

import re

from engines.text import quote

HEAD_BYTES = 512

_EXPORT = "export the model to ONNX"
_TORCH = "export the model with torch.onnx.export"
_SOURCE = "send the ONNX file that it was made from"
_UNPACK = "unpack it, and send the ONNX file"
_BINARY = "save it in the binary format, with onnx.save"
_SPACE = rb"(?:\xef\xbb\xbf)?\s*"

# A download leaves these in place of any file, so they may stand for external data too.
_PLACEHOLDERS = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    _SPACE + rb"<[!?a-zA-Z]": (
        "an HTML or XML page; download the raw file instead of the page that shows it"
    ),
}
# The first match counts.
_FORMATS = {
    rb".{4}\0{4}\{\"": f"a safetensors file, which holds weights but no graph; {_EXPORT}",
    rb"PK\x03\x04.*/data\.pkl": f"a PyTorch checkpoint, which is a zip archive; {_TORCH}",
    rb"PK(?:\x03\x04|\x05\x06)": (
        f"a zip archive; {_UNPACK}, or if PyTorch or Keras saved it, {_EXPORT}"
    ),
    rb"\x80[\x02-\x05]": f"a pickle, such as a PyTorch checkpoint; {_TORCH}",
    rb"[fpv]trt": f"a TensorRT plan; {_SOURCE}",
    rb'..\0\0\{".*[fpv]trt': f"a TensorRT plan behind JSON metadata; {_SOURCE}",
    rb".{4}TFL3": "a TensorFlow Lite model; convert it with tf2onnx",
    rb".{4}ORTM": f"a model in ONNX Runtime's ORT format; {_SOURCE}",
    rb"GGUF": "a GGUF file; export the original model to ONNX",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model; {_EXPORT}",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x1f\x8b": f"a gzip file; {_UNPACK}",
    rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": f"a compressed file; {_UNPACK}",
    rb".{257}ustar": f"a tar archive; {_UNPACK}",
    rb"--.{1,72}\r\n(?i:content-)": (
        "a multipart body; send it with the Content-Type multipart/form-data and its boundary"
    ),
    _SPACE + rb"<?\s*ir_version\s*:": f"ONNX written as text; {_BINARY}",
    _SPACE + rb"[{\[]\s*[\"{\[\]}\d]": "JSON; send the bytes of the .onnx file",
    rb"C[A-Za-z\d+/]{63}": "base64 text; send the bytes that it encodes",
    rb"\0{64}": "zeros, as an unfinished download leaves them; download it again",
    **_PLACEHOLDERS,
}


def look_alike(head: bytes) -> str | None:
    """What a file is, and what to do about it."""
    if known := _first_match(_FORMATS, head):
        return known
    if re.fullmatch(rb"[ -~]+\.onnx\s*", head):
        return (
            f"the name {quote(head.decode().strip())}; send the file's bytes, as in "
            f"curl --data-binary @model.onnx"
        )
    return None


def placeholder(head: bytes) -> str | None:
    return _first_match(_PLACEHOLDERS, head)


def _first_match(table: dict[bytes, str], head: bytes) -> str | None:
    return next((text for start, text in table.items() if re.match(start, head, re.DOTALL)), None)
