"""Loads the installed TensorRT, and keeps what it logs. Importing this takes 100 MB or more."""

import importlib
import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from engines.backends.releases import MAINLINE, installed_module
from engines.datatypes import datatype_name
from engines.errors import MachineFault, OutOfMemory
from engines.text import printable

if TYPE_CHECKING:
    import tensorrt as trt
else:
    trt = importlib.import_module(installed_module() or MAINLINE)

__all__ = ["LOGGER", "Log", "datatype_of", "start", "tidy", "trt"]

_Root = TypeVar("_Root")
_ONNX_TYPES = {"HALF": "FLOAT16", "FP8": "FLOAT8E4M3FN", "FP4": "FLOAT4E2M1", "E8M0": "FLOAT8E8M0"}
_LONGEST_MESSAGE = 600
_PLACEMENT = re.compile(r"\[(?:Dla|Gpu)Layer\]")
_NO_MEMORY = re.compile(
    r"out ?of ?memory|bad_alloc|could not be allocated|cuda ?Error 2\b"
    r"|insuff?icient (?:memory|workspace)|memory is insufficient|out of scratch memory",
    re.IGNORECASE,
)
_CUDA_FAILED = re.compile(r"Cuda (?:Runtime|Driver) \(|CUDA initialization failure")
# Without a driver, this follows every unrelated error.
_NO_DRIVER = re.compile(r"cudaError (?:35|100)\b|driver version is insufficient")
_INTERNALS = re.compile(
    r"^\d+: |^I\w+::\w+: |\[[\w.]+\.(?:cpp|h):[^\]]*\] |\w+\.cpp:\d+: "
    r"|Error Code \d+: |\s*In [\w()]+ at \S+:\d+|MyelinCheckException: "
    r"|\s*\(See https?://.*",
    re.DOTALL,
)
_CHECK = re.compile(r"CHECK\(.*?\) failed\.\s*", re.DOTALL)
_WORD = re.compile(r"\w")
_NO_REASON = "it gives no reason"
_WRAPPER = re.compile(r"(?:API Usage Error|Internal Error|Myelin) \((.*?)\)?", re.DOTALL)


@dataclass
class Log:
    """What TensorRT said during one call. It reports most failures nowhere else."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    placements: list[str] = field(default_factory=list)

    @property
    def out_of_memory(self) -> bool:
        # A tactic that finds no memory is skipped with a warning. The error says only that none
        # is left.
        warnings = self.warnings if self.no_tactic_is_left else []
        return any(map(_NO_MEMORY.search, self.errors + warnings))

    @property
    def no_tactic_is_left(self) -> bool:
        return any("Could not find any implementation" in message for message in self.errors)

    @property
    def cuda_failed(self) -> bool:
        return bool(self.errors and _CUDA_FAILED.search(self.errors[0]))

    @property
    def cause(self) -> str:
        return tidy(self.errors[0]) if self.errors else _NO_REASON


class _Logger(trt.ILogger):  # type: ignore[misc]
    """TensorRT keeps the first logger of a process for good, so all threads share this one."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._thread = threading.local()

    def log(self, severity: "trt.ILogger.Severity", message: str) -> None:
        if _NO_DRIVER.search(message):
            return
        log: Log | None = getattr(self._thread, "log", None)
        is_error = int(severity) <= int(trt.ILogger.Severity.ERROR)
        if log is None:
            if is_error:
                logging.getLogger(__name__).error("TensorRT: %s", printable(message))
        elif is_error:
            log.errors.append(message)
        elif severity == trt.ILogger.Severity.WARNING:
            log.warnings.append(message)
        elif _PLACEMENT.search(message):
            log.placements.append(message)

    @contextmanager
    def listening(self) -> Iterator[Log]:
        """Collect what the calls of this thread log."""
        outer = getattr(self._thread, "log", None)
        self._thread.log = log = Log()
        try:
            yield log
        finally:
            self._thread.log = outer


LOGGER = _Logger()


def start(kind: "Callable[[trt.ILogger], _Root]") -> _Root:
    """Create a `trt.Builder` or a `trt.Runtime`, with NVIDIA's plugins at hand."""
    with LOGGER.listening() as log:
        # Some operators are plugins, which a plan names but does not hold. Repeating this is free.
        if not trt.init_libnvinfer_plugins(LOGGER, ""):
            raise MachineFault(f"TensorRT cannot load its plugins: {log.cause}.")
    with LOGGER.listening() as log:
        try:
            return kind(LOGGER)
        except TypeError:  # This is how the bindings report a null pointer.
            error = OutOfMemory if log.out_of_memory else MachineFault
            raise error(f"TensorRT does not start: {log.cause}.") from None


def datatype_of(dtype: "trt.DataType") -> str:
    """A datatype's name in reports."""
    return datatype_name(_ONNX_TYPES.get(dtype.name, dtype.name))


def tidy(message: str) -> str:
    """Strip a message of its error codes and of TensorRT's source lines, but never of all."""
    text = _INTERNALS.sub("", message).strip()
    if wrapped := _WRAPPER.fullmatch(text):
        text = wrapped[1]
    # A failed condition is noise beside an explanation, and the only clue without one.
    explained, checked = (
        _CHECK.sub("", text),
        f"its internal {text}" if _CHECK.match(text) else text,
    )
    text = next(filter(_WORD.search, (explained, checked, message)), _NO_REASON)
    text = printable(" ".join(text.split())).rstrip(".!")
    return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + " [...]"
