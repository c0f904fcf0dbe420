"""What people send in place of a model, each with the words that must name it."""

import base64
import bz2
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import onnx
from google.protobuf import json_format, text_format

from tests.cases.small import dense, scaler

MODEL = dense()[0].SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize 16384\n" % (
    b"0" * 64
)
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C


def _zip(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def _tar(name, content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def _safetensors(header_bytes):
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})
    return struct.pack("<Q", header_bytes) + header.encode().ljust(header_bytes) + bytes(4)


def _npy():
    np.save(buffer := io.BytesIO(), np.zeros(3))
    return buffer.getvalue()


MISTAKES = {
    "empty": (b"", "but got 0 bytes"),
    "lfs": (LFS_POINTER, "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    "html": (b"\n\n<!DOCTYPE html><html>", "an HTML or XML page"),
    "html-bom": (b"\xef\xbb\xbf<html>", "an HTML or XML page"),
    "checkpoint": (_zip("best/data.pkl", pickle.dumps({}, 2)), "a PyTorch checkpoint, which is"),
    "old-checkpoint": (pickle.dumps(_TORCH_MAGIC, 2), "a pickle, such as a PyTorch checkpoint"),
    "pickle": (pickle.dumps({"weights": [1.0]}, 5), "a pickle"),
    "plan-8": (b"ptrt\0\0\0\0\xe8\0\0\0", "a TensorRT plan"),
    "plan-10": (b"ftrt\0\0\0\0\xef\0\0\0", "a TensorRT plan"),
    "plan-wrapped": (b'\x0e\0\0\0{"stride": 32}ftrt\0\0\0\0', "a TensorRT plan behind JSON"),
    "zip": (_zip("model.onnx", MODEL), "a zip archive; unpack it"),
    "gzip": (gzip.compress(MODEL), "a gzip file; unpack it"),
    "bzip2": (bz2.compress(MODEL), "a compressed file; unpack it"),
    "xz": (lzma.compress(MODEL), "a compressed file; unpack it"),
    "tar": (_tar("model.onnx", MODEL), "a tar archive; unpack it"),
    "safetensors": (_safetensors(72), "a safetensors file"),
    "safetensors-like-onnx": (_safetensors(0x108), "a safetensors file"),
    "safetensors-like-pickle": (_safetensors(0x280), "a safetensors file"),
    "tflite": (b"\x1c\0\0\0TFL3\x14\0\x20\0", "a TensorFlow Lite model"),
    "gguf": (b"GGUF\x03\0\0\0", "a GGUF file"),
    "keras": (b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
    "npy": (_npy(), "a NumPy array"),
    "json": (json_format.MessageToJson(scaler()).encode(), "but got JSON"),
    "textproto": (text_format.MessageToString(scaler()).encode(), "ONNX written as text"),
    "onnx-text": (onnx.printer.to_text(scaler()).encode(), "ONNX written as text"),
    "base64": (base64.b64encode(MODEL), "base64 text"),
    "file-name": (b"models/vit.onnx", 'the name "models/vit.onnx"; send the file\'s bytes'),
    "multipart": (b"--b\r\nContent-Disposition: form-data", "a multipart body"),
    "tensor": (dense()[0].graph.initializer[0].SerializeToString(), "or is not ONNX"),
    "saved-model": (b"\x08\x01\x12\x02\x0a\x00", "such as TensorFlow's saved_model.pb"),
    "preallocated": (bytes(4096), "an unfinished download"),
    "cut-off": (MODEL[:9000], "cut off: expected at least 16,"),
    "cut-off-at-once": (MODEL[:4], "cut off"),
    "curl-d": (MODEL.translate(None, b"\r\n\0"), "--data-binary"),
    "other": (b"hello, world", "bytes that start with b'hello, world'"),
}
