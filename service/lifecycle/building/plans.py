"""Takes a plan from the cache, or has it built."""

import asyncio
from pathlib import Path

from engines import fingerprint
from engines.backends.machine import Machine
from engines.backends.stages import Buildable
from engines.records.progress import OnProgress
from engines.sandbox.parent import Sandbox
from engines.sandbox.steps import Build, WantedPlan
from service.store.artifacts import EngineRecord, Obtained, Plan
from service.store.catalog import key_of
from service.store.store import Store


async def obtain_plan(
    store: Store, sandbox: Sandbox, wanted: WantedPlan, machine: Machine, on_progress: OnProgress
) -> Obtained:
    """The key is the graph as it is built, so names and options that change nothing share it."""
    buildable = wanted.buildable
    # These follow from the graph, and only explain a refusal.
    request = buildable.request.model_dump(
        mode="json", exclude={"expected", "operators", "origins"}
    )
    plan_id = key_of(buildable.graph.model, request, machine.plan_binding, fingerprint.of_builder())
    async with store.storage.hold(f"plan {plan_id}"):
        found = await asyncio.to_thread(_intact_plan, store, plan_id, sandbox.folder)
        plan = found or await _build(store, sandbox, buildable, machine, on_progress)
        if not found:
            await asyncio.to_thread(store.artifacts.save_plan, plan_id, plan)
    assert machine.tensorrt
    record = EngineRecord(
        id=plan_id,
        target=machine.tensorrt.target,
        device=machine.device,
        state="built" if plan.blob else "refused",
        bytes=plan.bytes,
        seconds=round(plan.result.seconds, 3),
        cached=found is not None,
        stage=wanted.stage,
    )
    return Obtained(engine=record, plan=plan)


def _intact_plan(store: Store, plan_id: str, scratch: Path) -> Plan | None:
    plan = store.artifacts.plan(plan_id)
    if plan is None:
        return None
    if plan.blob is None:  # The rules have a say in a refusal, so it lasts only as long as they do.
        return plan if plan.made_by == fingerprint.of_steps() else None
    store.storage.claim(plan.blob, scratch)
    # A collection may have taken it before the claim, which a local copy would hide.
    return plan if store.artifacts.plan(plan_id) and store.storage.is_intact(plan.blob) else None


async def _build(
    store: Store, sandbox: Sandbox, buildable: Buildable, machine: Machine, on_progress: OnProgress
) -> Plan:
    binding = key_of(machine.plan_binding)
    step = Build(
        model=sandbox.folder / buildable.graph.model,
        request=buildable.request,
        machine=machine,
        plan=sandbox.folder / "plan",
        timing_cache=sandbox.folder / "timings",
    )
    await asyncio.to_thread(_fetch_timings, store, binding, step.timing_cache)
    result = await sandbox.run(step, on_progress)
    if result.placement is None:
        return Plan(blob=None, bytes=0, result=result, made_by=fingerprint.of_steps())

    def keep() -> Plan:
        if step.timing_cache.exists():
            store.artifacts.save_timings(binding, step.timing_cache.read_bytes())
        size = step.plan.stat().st_size
        blob = store.storage.add_blob(step.plan)
        made_by = fingerprint.of_builder()
        return Plan(blob=blob, bytes=size, result=result, made_by=made_by, timings=binding)

    return await asyncio.to_thread(keep)


def _fetch_timings(store: Store, binding: str, path: Path) -> None:
    if timings := store.artifacts.timings(binding):
        path.write_bytes(timings)
