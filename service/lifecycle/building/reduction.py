"""Narrows a graph that the builder has refused down to the nodes at fault."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from engines.backends.host import Host
from engines.backends.stages import Buildable
from engines.records.progress import OnProgress, Progress
from engines.records.report import Finding, Refusal
from engines.records.targets import Target
from engines.sandbox.parent import Crashed, LimitExceeded, Sandbox
from engines.sandbox.steps import Build, Excerpt, Excerpted
from engines.text import quote_all

_MOST_BUILDS, _MOST_SECONDS = 48, 600
# The parser and the DLA's read-back know their node. The builder names whole fused regions.
_VAGUE = "builder-refused", "builder-crashed"


class _OutOfBudget(Exception):
    pass


class Reducer:
    """One budget serves all the refusals of a model. Past it, a whole stage leaves the target."""

    def __init__(
        self, sandbox: Sandbox, host: Host, target: Target, on_progress: OnProgress
    ) -> None:
        self._sandbox, self._host, self._target = sandbox, host, target
        self._on_progress = on_progress
        self._builds, self._seconds = 0, 0.0

    async def explain(self, source: Buildable, findings: list[Finding]) -> Refusal:
        """The findings to report, and the nodes to keep from the builder from now on."""
        first, named = findings[0], [found.node for found in findings if found.node]
        if first.code in _VAGUE or (first.code == "parser-refused" and not named):
            with suppress(_OutOfBudget, Crashed, LimitExceeded):
                if refusal := await _Search(source, self._excerpt, self._refusals).run():
                    return refusal
        return Refusal(findings=findings, nodes=named or all_nodes(source))

    async def _excerpt(self, source: Buildable, start: int, stop: int, last: bool) -> Excerpted:
        step = Excerpt(
            source=source,
            backend=self._host.plan_backend,
            target=self._target,
            folder=self._sandbox.folder,
            start=start,
            stop=stop,
            only_last=last,
        )
        return await self._sandbox.run(step)

    async def _refusals(self, buildable: Buildable) -> list[Finding]:
        """What the builder has against a graph. Nothing of a trial is kept."""
        if self._builds >= _MOST_BUILDS or self._seconds > _MOST_SECONDS:
            raise _OutOfBudget
        self._on_progress(
            Progress(phase="Finding the nodes at fault", done=self._builds, total=_MOST_BUILDS)
        )
        folder, started = self._sandbox.folder, time.monotonic()
        step = Build(
            model=folder / buildable.graph.model,
            request=buildable.request,
            machine=self._host.machine,
            plan=folder / "trial",
            timing_cache=folder / "timings",
        )
        try:
            result = await self._sandbox.run(step)
        except Crashed as error:
            return [stopped_build(error)]
        finally:
            self._builds += 1
            self._seconds += time.monotonic() - started
        return [] if result.placement else result.findings


class _Search:
    """Finds a small run of nodes that the builder refuses.

    It bisects for the last node of the run, then for the earlier ones that the refusal needs.
    """

    def __init__(
        self,
        source: Buildable,
        excerpt: Callable[[Buildable, int, int, bool], Awaitable[Excerpted]],
        refusals: Callable[[Buildable], Awaitable[list[Finding]]],
    ) -> None:
        self._source, self._excerpt, self._refusals = source, excerpt, refusals
        self._smallest: tuple[Excerpted, list[Finding]] | None = None

    async def run(self) -> Refusal | None:
        """None if no part of the graph is refused alone."""
        taken, refused = 0, (await self._excerpt(self._source, 0, 0, False)).total
        while refused - taken > 1:
            middle = (taken + refused) // 2
            if await self._is_refused(0, middle, last=False):
                refused = middle
            else:
                taken = middle
        with suppress(_OutOfBudget, Crashed, LimitExceeded):  # The node is known by now.
            await self._narrow(refused)
        return self._smallest and _blame(*self._smallest)

    async def _narrow(self, stop: int) -> None:
        if await self._is_refused(stop - 1, stop, last=True):
            return
        last = await self._is_refused(0, stop, last=True)
        if not last and not self._smallest and not await self._is_refused(0, stop, last=False):
            return
        refused, taken = 0, stop - 1
        while taken - refused > 1:
            middle = (taken + refused) // 2
            if await self._is_refused(middle, stop, last=last):
                refused = middle
            else:
                taken = middle

    async def _is_refused(self, start: int, stop: int, *, last: bool) -> bool:
        found = await self._excerpt(self._source, start, stop, last)
        if found.buildable and (findings := await self._refusals(found.buildable)):
            self._smallest = found, findings
            return True
        return False


def _blame(excerpt: Excerpted, findings: list[Finding]) -> Refusal:
    """Blame the excerpt's last node: with that one in another stage, the builder takes the rest."""
    node, op = excerpt.nodes[-1]
    message = findings[0].message.replace(" refuses the model: ", " refuses this node: ", 1)
    if others := [name for name in dict(excerpt.nodes) if name != node]:
        message += f" It does so only together with {quote_all(reversed(others))}."
    finding = findings[0].model_copy(update={"node": node, "op": op, "message": message})
    return Refusal(findings=[finding], nodes=[node])


def all_nodes(source: Buildable) -> list[str]:
    return list(dict.fromkeys(name for name, _ in source.request.origins.values()))


def stopped_build(error: Crashed | LimitExceeded) -> Finding:
    if isinstance(error, Crashed):
        code, fix = "builder-crashed", "Try another TensorRT release."
    else:
        code, fix = "build-limit", "Raise that limit, or give smaller ranges."
    return Finding(severity="error", code=code, message=str(error), fix=fix)
