"""The child's side: reads a step from each line of standard input, and answers in JSON lines."""

import importlib
import json
import os
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import Any

from engines import errors
from engines.memory import pool_memory
from engines.sandbox import steps
from engines.startup import be_expendable


def main() -> None:
    be_expendable()
    pool_memory()
    tempfile.tempdir = str(Path.cwd().parent)  # The parent removes it, even after a kill.
    answers, lock = os.fdopen(os.dup(sys.stdout.fileno()), "w"), threading.Lock()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Native libraries print as they please.

    def send(message: dict[str, Any]) -> None:
        with lock:  # The builder reports progress from threads of its own.
            print(json.dumps(message), file=answers, flush=True)

    for line in sys.stdin.buffer:
        kind, arguments = line.split(b" ", 1)
        step = getattr(steps, kind.decode()).model_validate_json(arguments)
        try:
            run = importlib.import_module(f"engines.sandbox.{kind.decode().lower()}").run
            result = run(step, lambda progress: send({"progress": progress.model_dump()}))
            send({"result": result.model_dump(mode="json")})
        except Exception as error:
            send(_describe(error, step.activity))


def _describe(error: Exception, activity: str) -> dict[str, Any]:
    if isinstance(error, MemoryError):
        error = errors.OutOfMemory(f"{activity} ran out of memory.")
    if isinstance(error, errors.EngineError):
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return {"error": kind.__name__, "message": str(error)}
    if isinstance(error, OSError) and error.errno in errors.NO_SPACE:
        return {"errno": error.errno, "message": error.strerror}
    message = f"{activity} ran into a bug in tensorgate ({type(error).__name__}: {error})."
    return {"message": message, "traceback": traceback.format_exc()}
