"""Shares out the DLA cores among the engines of this process."""

import threading
from collections import Counter

from engines.errors import BadOptions, MachineFault, OutOfMemory
from engines.records.targets import LOADABLES_PER_CORE

_lock = threading.Lock()
_loaded: Counter[int] = Counter()


def claim(loadables: int, cores: int, wanted: int | None) -> int:
    """Book room on the wanted core, or else on the less loaded one, and return its number."""
    if not cores:
        raise MachineFault("The plan needs a DLA, but this machine has none.")
    if wanted is not None and wanted >= cores:
        raise BadOptions(f"Option dla_core is {wanted}, but the cores here are 0 to {cores - 1}.")
    with _lock:
        core = min(range(cores), key=_loaded.__getitem__) if wanted is None else wanted
        if _loaded[core] + loadables > LOADABLES_PER_CORE:
            raise OutOfMemory(
                f"DLA core {core} holds {_loaded[core]} of at most {LOADABLES_PER_CORE} loadables, "
                f"and this model needs {loadables}. Unload another model, or use placement=gpu."
            )
        _loaded[core] += loadables
    return core


def release(loadables: int, core: int) -> None:
    with _lock:
        _loaded[core] -= loadables
