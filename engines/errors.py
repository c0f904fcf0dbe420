"""Errors that a user can act on. Each message is a whole sentence that names the cause."""

import errno

# The codes of an OSError that mean a full disk.
NO_SPACE = errno.ENOSPC, errno.EDQUOT


class EngineError(Exception):
    """Base of every expected error. Anything else that is raised is a bug."""


class UnreadableModel(EngineError):
    """The bytes are not an ONNX model, or its external data is missing or out of bounds."""


class BadOptions(EngineError):
    """An option or a sample is malformed, or names something that the model does not have."""


class ModelRefused(EngineError):
    """A backend cannot load this model. The model is at fault, so a retry will not help."""


class BadInput(EngineError):
    """These inputs cannot be run. The engine stays usable."""


class OutOfRange(BadInput):
    """These inputs lie outside the ranges that a plan was built for."""


class InputTooLarge(BadInput):
    """An image has too many pixels, or a text too many characters."""


class OutputsTooLarge(BadInput):
    """The results are larger than their reader takes. Its argument is their size in bytes."""


class MachineFault(EngineError):
    """The machine is at fault, not the model, so a retry may help."""


class OutOfMemory(MachineFault):
    """One load or one run found no memory. Everything else stays usable."""

    wanted = 0  # The bytes that were refused, where the runtime says.


class OverCap(OutOfMemory):
    """A run needed more memory than it was allowed. The argument is at most the bytes needed."""


class ProcessEnded(MachineFault):
    """An engine's own process is gone. With `was_idle`, it went before this run began."""

    def __init__(self, message: str, *, was_idle: bool = False) -> None:
        super().__init__(message)
        self.was_idle = was_idle


class StalePlan(MachineFault):
    """A plan is damaged, or was built for another TensorRT or GPU. Building it again helps."""


class DeviceLost(MachineFault):
    """A sticky CUDA error has ruined this process. Only a restart helps."""
