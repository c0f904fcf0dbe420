"""One arena for the tensors of all models on the CPU, which can be made to give memory back.

An arena for each session would keep that model's peak for ever. With none, glibc's aligned blocks
scatter over four times the memory.
"""

import threading
from functools import cache

import numpy as np
import onnxruntime as ort

from engines import memory

# Only a run can shrink an arena. This model is `y = Neg(x)`, for one float.
_SMALLEST_MODEL = bytes.fromhex(
    "08073a2c0a0d0a017812017922034e65673a001201675a0b0a017812060a0408011200620b0a0179"
    "12060a040801120042040a00100d"
)
_CREATING = threading.Lock()


def use_shared_arena(options: "ort.SessionOptions") -> None:
    with _CREATING:
        _create()
    _share(options)


def shrink_arena() -> None:
    """Free the regions that hold no tensor. The next ones start small again."""
    options = ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    _create().run(None, {"x": np.zeros((), np.float32)}, options)


def _share(options: "ort.SessionOptions") -> None:
    options.add_session_config_entry("session.use_env_allocators", "1")
    # Weights among the tensors would keep their regions from ever being freed.
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    options.enable_mem_pattern = False  # It doubles the peak, and one is kept for each shape.
    options.enable_mem_reuse = False  # It holds a dead tensor until one of its shape is needed.


@cache
def _create() -> "ort.InferenceSession":
    kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    place = ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT)
    # By default a tensor takes all of a free block that is up to twice its size.
    ort.create_and_register_allocator(place, ort.OrtArenaCfg({"max_dead_bytes_per_chunk": 4096}))
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    _share(options)
    session = ort.InferenceSession(_SMALLEST_MODEL, options, providers=["CPUExecutionProvider"])
    session.run(None, {"x": np.zeros((), np.float32)})  # The first region stays, so it is small.
    memory.POOLS.append(shrink_arena)
    return session
