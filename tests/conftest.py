import gc
import importlib.util
import os
from collections import Counter
from pathlib import Path

# Test files run side by side, and OpenBLAS's idle threads spin. It reads this as NumPy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# gRPC's clients would go through a proxy to loopback, and restart their threads at each fork.
os.environ.update(no_grpc_proxy="127.0.0.1", GRPC_ENABLE_FORK_SUPPORT="0")

import onnx
import pytest
from hypothesis import settings

import engines  # noqa: F401  Turns ONNX Runtime's telemetry off before any test imports it.
from tests.cases.resnet import resnet50

# Or much of the time goes to searching the imported libraries for cycles.
gc.set_threshold(50_000)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Files with many slow tests start first, so that short ones even out the end."""
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path])


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("rtx") and not importlib.util.find_spec("tensorrt_rtx"):
        pytest.skip("tensorrt-rtx is not installed; it exists for Linux on x86-64 only")


@pytest.fixture(scope="session")
def minilm_path():
    """Xenova/all-MiniLM-L6-v2. Mark tests that use it `download`."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    file = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
    try:
        return Path(try_to_load_from_cache(*file) or hf_hub_download(*file))
    except OSError as error:
        pytest.skip(f"MiniLM cannot be downloaded: {type(error).__name__}")


@pytest.fixture(scope="session")
def resnet_path(tmp_path_factory):
    """Every node of ResNet-50, with a quarter of the channels."""
    path = tmp_path_factory.mktemp("resnet") / "resnet50.onnx"
    onnx.save(resnet50(width=16), path)
    return path
