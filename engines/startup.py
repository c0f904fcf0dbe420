"""For the short-lived processes that judge a model, most of whose time is start-up and exit."""

import atexit
import gc
import importlib
import os
import signal
import sys
from types import ModuleType
from typing import Any

# onnx-ir puts these in a table as it is imported, and needs nothing else of sympy until then.
_TABLED = frozenset({"Max", "Min", "Mod", "floor", "sqrt"})
_PR_SET_PDEATHSIG = 1


def hasten() -> None:
    """Call it before onnx-ir is imported."""
    # Importing sympy takes 0.33 s, a quarter of a check, and our dims do not use it. The standard
    # LazyLoader does not help: onnx-ir reads the names in _TABLED as it is imported.
    sys.modules.setdefault("sympy", _DeferredSympy("sympy"))
    # Spares the exit its search for cycles among objects that are all about to go.
    atexit.register(gc.freeze)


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
