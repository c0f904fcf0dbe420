"""Runs steps in child processes, and limits how many run at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal, TypeVar

from engines.backends.host import Host
from engines.records.options import Options
from engines.records.report import Record, Report
from engines.sandbox.parent import Sandbox
from engines.sandbox.steps import Admit, Check, Step
from service.lifecycle.upload import Upload
from service.settings import Settings
from service.store.store import Store

_MOST_CHECKS = 4
_Result = TypeVar("_Result", bound=Record)
Queue = Literal["checks", "builds", "comparisons"]


class Children:
    """There are three queues, so that a check of a second never waits behind a long build."""

    def __init__(self, store: Store, host: Host, settings: Settings) -> None:
        self._store, self._host, self._limits = store, host, settings.machine.limits
        self._slots: dict[Queue, asyncio.Semaphore] = {
            "checks": asyncio.Semaphore(_MOST_CHECKS),
            "builds": asyncio.Semaphore(settings.max_builds),
            "comparisons": asyncio.Semaphore(settings.max_builds),
        }

    async def run(self, step: Step[_Result], queue: Queue = "checks") -> _Result:
        async with self.child(queue) as child:
            return await child.run(step)

    def check_buildable(self, options: Options) -> None:
        self._host.check_buildable(options.target)

    async def admit(self, upload: Upload) -> None:
        self.check_buildable(upload.options)
        await self.run(Admit(submission=upload.submission))

    async def check(self, upload: Upload) -> Report:
        target = self._host.target(upload.options.target)
        return await self.run(Check(submission=upload.submission, target=target))

    @asynccontextmanager
    async def child(self, queue: Queue) -> AsyncIterator[Sandbox]:
        async with self._slots[queue]:
            with self._store.storage.scratch() as folder:
                async with Sandbox(folder, self._limits) as child:
                    yield child
