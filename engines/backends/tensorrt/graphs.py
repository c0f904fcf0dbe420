"""CUDA graphs: one launch in place of one for each kernel."""

from collections.abc import Callable
from typing import Any

from engines.backends.gpu.runtime import checked, cudart
from engines.backends.tensorrt.library import LOGGER
from engines.errors import DeviceLost, MachineFault


class Replay:
    """The graph of one context. It freezes shapes and addresses: `forget` it if they change."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._graph: Any = None
        self._capturable = True

    def launch(self, execute: Callable[[], bool]) -> bool:
        """Queue what `execute` would. False means that the caller has to call it after all."""
        if self._graph is None and self._capturable:
            self._graph = self._capture(execute)
            # What fails once, such as a loop in the model, fails every time.
            self._capturable = self._graph is not None
        if self._graph is None:
            return False
        checked(cudart.cudaGraphLaunch(self._graph, self._stream), "launching a graph")
        return True

    def forget(self) -> None:
        graph, self._graph = self._graph, None
        if graph is not None:
            checked(cudart.cudaGraphExecDestroy(graph), "freeing a graph")

    def _capture(self, execute: Callable[[], bool]) -> Any:
        doing = "capturing a graph"
        # Any other mode would make the allocations of other threads fail meanwhile.
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        try:
            checked(cudart.cudaStreamBeginCapture(self._stream, mode), doing)
            try:
                with LOGGER.listening():
                    queued = execute()
            finally:
                recording = checked(cudart.cudaStreamEndCapture(self._stream), doing)
            try:
                return checked(cudart.cudaGraphInstantiate(recording, 0), doing) if queued else None
            finally:
                checked(cudart.cudaGraphDestroy(recording), doing)
        except DeviceLost:
            raise
        except MachineFault:
            return None
