"""Hollow NVIDIA libraries, on which the real onnxruntime-gpu starts without a GPU.

Memory is the host's and copies are real, but no kernel runs. So the real provider checks its
options, places nodes, binds tensors, keeps its arena and words its errors, and computes nothing.
"""

import ctypes
import importlib.util
import re
import subprocess
from pathlib import Path

from cuda.bindings import runtime as cudart

RUNTIME = "libcudart.so.13"
CUDNN = "libcudnn.so.9"
# The start of the names in each. The last two are for the wheel's TensorRT provider.
_LIBRARIES = {
    RUNTIME: "cuda[A-Z]|__cuda",
    "libcuda.so.1": "cu[A-Z]",
    "libcublasLt.so.13": "cublasLt",
    "libcublas.so.13": "cublas(?!Lt)",
    "libcurand.so.10": "curand",
    CUDNN: "cudnn[A-Z]",
    "libnvinfer.so.10": "createInfer|getInferLib|getPluginRegistry",
    "libnvonnxparser.so.10": "createNvOnnx",
}


def load(folder, without=()):
    """Build and load them, before ONNX Runtime looks for any. Returns the CUDA runtime."""
    capi = Path(importlib.util.find_spec("onnxruntime").origin).with_name("capi")
    providers = [capi / f"libonnxruntime_providers_{name}.so" for name in ("cuda", "tensorrt")]
    wanted = subprocess.check_output(["nm", "-D", "--undefined-only", *providers], text=True)
    # cuDNN is opened by name, so its calls are known only as strings.
    strings = re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", providers[0].read_bytes())
    names = {*re.findall(r" U (\w+)", wanted), *(name.decode() for name in strings)}
    loaded = {
        library: _build(folder / library, [name for name in names if re.match(start, name)])
        for library, start in _LIBRARIES.items()
        if library not in without
    }
    _describe_gpu(loaded[RUNTIME])
    _share_with_bindings(loaded[RUNTIME])
    return loaded[RUNTIME]


def variable(runtime, name):
    return ctypes.c_long.in_dll(runtime, name)


def _build(path, names):
    empty, versions = path.with_suffix(".c"), path.with_suffix(".map")
    empty.write_text("".join(f"__attribute__((weak)) int {n}() {{ return 0; }}\n" for n in names))
    versions.write_text(f"{path.name} {{ global: *; }};")
    full = [Path(__file__).with_name("runtime.c")] if path.name in (RUNTIME, CUDNN) else []
    linking = f"-Wl,-soname,{path.name},--version-script={versions},-Bsymbolic"
    subprocess.run(["cc", "-shared", "-fPIC", linking, "-o", path, empty, *full], check=True)
    return ctypes.CDLL(str(path))


def _describe_gpu(runtime):
    gpu = cudart.cudaDeviceProp()
    gpu.major, gpu.warpSize, gpu.multiProcessorCount = 9, 32, 128
    gpu.maxThreadsPerBlock, gpu.maxThreadsPerMultiProcessor = 1024, 2048
    gpu.maxGridSize, gpu.maxThreadsDim, gpu.sharedMemPerBlock = [65535] * 3, [1024] * 3, 48 << 10
    properties = (ctypes.c_char * 704).in_dll(runtime, "properties")
    ctypes.memmove(properties, gpu.getPtr(), len(properties))


def _share_with_bindings(runtime):
    """cuda-bindings has a runtime of its own inside, which would look for the driver."""

    def forward(name, gives):
        def call(*arguments):
            result = [ctypes.c_size_t()] * gives
            values = [*map(ctypes.byref, result), *(ctypes.c_size_t(int(a)) for a in arguments)]
            return cudart.cudaError_t(getattr(runtime, name)(*values)), *(r.value for r in result)

        setattr(cudart, name, call)

    for name in ("cudaMalloc", "cudaMallocHost", "cudaStreamCreateWithFlags"):
        forward(name, gives=1)
    for name in ("cudaFree", "cudaFreeHost", "cudaMemcpyAsync", "cudaSetDevice"):
        forward(name, gives=0)
    for name in ("cudaStreamSynchronize", "cudaStreamDestroy", "cudaGetLastError"):
        forward(name, gives=0)
