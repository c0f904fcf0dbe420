"""The parent's side of a child process that runs steps under a time and a memory limit."""

import asyncio
import json
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from engines import errors
from engines.records.progress import Progress
from engines.records.report import Record
from engines.sandbox.forking import Child, ForkServerDied, fork
from engines.sandbox.steps import Step

_Result = TypeVar("_Result", bound=Record)
_WATCH_SECONDS = 0.1
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
_ATTEMPTS = 2


class Limits(Record):
    """For each step."""

    seconds: float
    memory_bytes: int


class LimitExceeded(errors.ModelRefused):
    """The model needs more time or memory than it may have."""


class Crashed(errors.ModelRefused):
    """The model brought down the native code that read it."""


class Killed(errors.MachineFault):
    """Something outside ended the child."""


class ChildBug(errors.MachineFault):
    """A step raised what it never should."""

    def __init__(self, message: str, traceback: str) -> None:
        super().__init__(message)
        self.traceback = traceback


class Sandbox:
    """One child serves step after step.

    It starts on demand, and again after it has died. It works in `folder`, which holds nothing
    that a model could refer to, and ends when the `async with` block does, however that ends.
    """

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.folder, self.limits = folder, limits
        self._child: Child | None = None
        self._stderr = folder / "stderr"

    async def __aenter__(self) -> "Sandbox":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()

    async def run(
        self, step: Step[_Result], on_progress: Callable[[Progress], None] | None = None
    ) -> _Result:
        """Return the step's result, or raise the EngineError that it raised or ran into."""
        for _ in range(_ATTEMPTS - 1):
            with suppress(Killed):
                return await self._attempt(step, on_progress)
        return await self._attempt(step, on_progress)

    async def _attempt(
        self, step: Step[_Result], on_progress: Callable[[Progress], None] | None
    ) -> _Result:
        child = self._child or await self._start(step.activity)
        talk = asyncio.ensure_future(self._talk(child, step, on_progress))
        watch = asyncio.ensure_future(self._watch(child, step.activity))
        try:
            await asyncio.wait([talk, watch], return_when=asyncio.FIRST_COMPLETED)
            if not talk.done():
                raise watch.result()
            return step.returns.model_validate(talk.result())  # type: ignore[return-value]
        except BaseException:
            talk.cancel()
            await self._stop()  # After a fault in a native library, nothing in it can be trusted.
            raise
        finally:
            watch.cancel()

    async def _start(self, activity: str) -> Child:
        (self.folder / "empty").mkdir(exist_ok=True)
        self._stderr.write_bytes(b"")
        try:
            self._child = await fork(self.folder / "empty", self._stderr)
        except ForkServerDied as death:
            # It never saw the model, so the model is not at fault.
            error = self._death(death.status, f"Starting the process for {activity.lower()}")
            raise (errors.MachineFault(str(error)) if type(error) is Crashed else error) from None
        return self._child

    async def _stop(self) -> None:
        if child := self._child:
            self._child = None
            await child.stop()

    async def _talk(
        self, child: Child, step: Step[Any], on_progress: Callable[[Progress], None] | None
    ) -> Any:
        if not child.stdin.is_closing():
            child.stdin.write(f"{type(step).__name__} ".encode() + step.dump() + b"\n")
        while (line := await _read_line(child)).endswith(b"\n"):
            message = json.loads(line)
            if "result" in message:
                return message["result"]
            if "progress" not in message:
                raise _revive(message)
            if on_progress:
                on_progress(Progress.model_validate(message["progress"]))
        raise self._death(await child.wait(), step.activity)

    async def _watch(self, child: Child, activity: str) -> LimitExceeded:
        # An address-space limit would be simpler, but CUDA reserves far more than it ever uses.
        clock, limits = asyncio.get_running_loop().time, self.limits
        deadline = clock() + limits.seconds
        while (left := deadline - clock()) > 0:
            if child.memory_bytes() > limits.memory_bytes:
                return LimitExceeded(
                    f"{activity} needed more than the limit of {limits.memory_bytes >> 20:,} "
                    f"MiB of memory (--build-memory)."
                )
            await asyncio.sleep(min(left, _WATCH_SECONDS))
        return LimitExceeded(
            f"{activity} took longer than the limit of {limits.seconds:g} s (--build-timeout)."
        )

    def _death(self, status: int, activity: str) -> errors.EngineError:
        if -status in _FROM_OUTSIDE:
            return Killed(
                f"{activity} was ended from outside by {signal.Signals(-status).name}; the machine "
                f"may be short of memory."
            )
        if status < 0:
            return Crashed(f"{activity} crashed its process ({signal.strsignal(-status)}).")
        output = self._stderr.read_text(errors="replace")[-4000:]
        return ChildBug(f"{activity} ended its process with status {status}.", output)


async def _read_line(child: Child) -> bytes:
    try:
        return await child.stdout.readline()
    except ConnectionError:  # It died before it had read its step.
        return b""


def _revive(message: dict[str, Any]) -> Exception:
    if "traceback" in message:
        return ChildBug(message["message"], message["traceback"])
    if "errno" in message:
        return OSError(message["errno"], message["message"])
    kind: type[errors.EngineError] = getattr(errors, message["error"])
    # A CUDA error that ruins the child leaves this process sound.
    return (errors.MachineFault if kind is errors.DeviceLost else kind)(message["message"])
