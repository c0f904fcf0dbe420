"""The CUDA runtime, with every result checked."""

from typing import Any

from cuda.bindings import runtime as cudart

from engines.errors import DeviceLost, MachineFault, OutOfMemory

__all__ = ["STICKY", "Stream", "checked", "choose_gpu", "cudart"]

_NO_MEMORY = 2
# After one of these, every later call in the process fails too.
STICKY = {214, 220, 226, 700, 702, 709, 710, *range(714, 720), 721, 810, 911}


def checked(result: tuple[Any, ...], doing: str) -> Any:
    """The value in a call's `(status, value)`, or the error that the status stands for."""
    status = result[0]
    if not status:
        return result[1] if len(result) > 1 else None
    # A failure is also kept as the thread's last error, where TensorRT would take it for its own.
    cudart.cudaGetLastError()
    if status == _NO_MEMORY:
        raise OutOfMemory(f"CUDA ran out of memory while {doing}.")
    message = f"CUDA failed with {status.name} ({int(status)}) while {doing}."
    if status in STICKY:
        raise DeviceLost(f"{message} The process must be restarted.")
    raise MachineFault(message)


def choose_gpu(index: int) -> None:
    """CUDA keeps the choice for each thread, so call it on every thread that uses the GPU."""
    checked(cudart.cudaSetDevice(index), f"choosing GPU {index}")


class Stream:
    """A queue of work for the GPU, which does not wait for other streams."""

    def __init__(self) -> None:
        flags = cudart.cudaStreamNonBlocking
        self.handle = checked(cudart.cudaStreamCreateWithFlags(flags), "creating a stream")

    def upload(self, to: int, source: int, size: int) -> None:
        self._copy(to, source, size, cudart.cudaMemcpyKind.cudaMemcpyHostToDevice)

    def download(self, to: int, source: int, size: int) -> None:
        self._copy(to, source, size, cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost)

    def synchronize(self) -> None:
        """A sticky error surfaces here, whichever stream caused it."""
        checked(cudart.cudaStreamSynchronize(self.handle), "running the model")

    def close(self) -> None:
        checked(cudart.cudaStreamDestroy(self.handle), "unloading")

    def _copy(self, to: int, source: int, size: int, kind: Any) -> None:
        if size:
            checked(cudart.cudaMemcpyAsync(to, source, size, kind, self.handle), "copying")
