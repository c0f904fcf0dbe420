"""Sets up the child processes that judge or run a model."""

import atexit
import gc
import importlib
import os
import re
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

# onnx-ir puts these in a table as it is imported, and needs nothing else of sympy until then.
_TABLED = frozenset({"Max", "Min", "Mod", "floor", "sqrt"})
_PR_SET_PDEATHSIG = 1
_SECRET = re.compile(r"TENSORGATE_\w+_KEY|AWS_\w+", re.IGNORECASE)


def hasten() -> None:
    """Call it before onnx-ir is imported."""
    # Importing sympy takes 0.33 s, a quarter of a check, and our dims do not use it. The standard
    # LazyLoader does not help: onnx-ir reads the names in _TABLED as it is imported.
    sys.modules.setdefault("sympy", _DeferredSympy("sympy"))
    # Spares the exit its search for cycles among objects that are all about to go.
    atexit.register(gc.freeze)


def environment_without_keys() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if not _SECRET.fullmatch(key)}


def be_expendable() -> None:
    """Die first when memory runs out, and leave no core file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def die_with(parent: int) -> None:
    """Have the kernel kill this process when its parent ends, however that ends."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # It was too late to ask.
        os._exit(1)


class _DeferredSympy(ModuleType):
    """Any real use imports the real module, so a wrong guess here costs only the time."""

    def __getattr__(self, name: str) -> Any:
        if name in _TABLED:
            return lambda *args, **kwargs: getattr(_sympy(), name)(*args, **kwargs)
        return getattr(_sympy(), name)


def _sympy() -> ModuleType:
    if isinstance(sys.modules.get("sympy"), _DeferredSympy):
        del sys.modules["sympy"]
    return importlib.import_module("sympy")
