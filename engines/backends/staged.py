"""An engine made of engines that run one after the other."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple

from engines.backends.base import Engine, Interruptible, SharesDeviceMemory, Traits
from engines.datatypes import Array

_MOST_ROUTES = 64


class OpenStage(NamedTuple):
    engine: Engine
    inputs: list[str]
    outputs: list[str]


class _Call(NamedTuple):
    engine: Any
    inputs: list[str]
    outputs: list[str]
    # The outputs that stay on the GPU. None for an engine that has no tensors there.
    keep: frozenset[str] | None


class StagedEngine:
    """Stages that no wanted output depends on are skipped.

    A stage whose results stay on the GPU holds its context until the request ends. Every request
    takes the stages in the same order, so none can wait for another that waits for it.
    """

    def __init__(self, steps: Sequence[OpenStage]) -> None:
        self._steps = steps
        self.traits = joint_traits([step.engine.traits for step in steps])
        self.concurrency = max(step.engine.concurrency for step in steps)
        self._made = {name for step in steps for name in step.outputs}
        self._route = lru_cache(_MOST_ROUTES)(lambda outputs: _route(steps, outputs))

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        tensors: dict[str, Any] = dict(inputs)
        with ExitStack() as borrowed:
            for engine, reads, writes, keep in self._route(tuple(outputs)):
                feed = {name: tensors[name] for name in reads}
                if keep is None:
                    results = engine.run(feed, writes)
                else:
                    results = engine.run_on_device(feed, writes, keep, borrowed)
                tensors.update(zip(writes, results, strict=True))
        return [tensors[name] if name in self._made else inputs[name].copy() for name in outputs]

    def interrupt(self, thread: int) -> None:
        for step in self._steps:
            if isinstance(step.engine, Interruptible):
                step.engine.interrupt(thread)

    def close(self) -> None:
        """Every stage, even if some fail."""
        with ExitStack() as stack:
            for step in self._steps:
                stack.callback(step.engine.close)


def joint_traits(each: Sequence[Traits]) -> Traits:
    """A plan's name, device and tolerances stand for the whole, and else those of any GPU stage."""
    leading = max(each, key=lambda traits: (traits.bound_to_ranges, traits.device == "gpu"))
    return Traits(
        leading.backend,
        leading.device,
        may_run_inline=all(traits.may_run_inline for traits in each),
        bound_to_ranges=leading.bound_to_ranges,
        warms_itself=all(traits.warms_itself for traits in each),
        least_precision=leading.least_precision,
    )


def _route(steps: Sequence[OpenStage], outputs: Sequence[str]) -> list[_Call]:
    wanted, on_host, calls = set(outputs), set(outputs), []
    for engine, reads, results in reversed(steps):
        if writes := [name for name in results if name in wanted]:
            shares = isinstance(engine, SharesDeviceMemory)
            calls.append(
                _Call(engine, reads, writes, frozenset(writes) - on_host if shares else None)
            )
            wanted.update(reads)
            on_host.update(() if shares else reads)
    return calls[::-1]
