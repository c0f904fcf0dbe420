"""Keeps what is live as it is, when new code comes to another verdict on a stored version."""

from contextlib import suppress

from engines.backends.host import Host
from engines.errors import StalePlan
from service import logs
from service.lifecycle.building import host_key
from service.store.artifacts import MachineKind, Maker, Outcome
from service.store.catalog import DamagedRecord, Decision, Entries
from service.store.store import Store


def maker_of(host: Host) -> Maker:
    tensorrt = host.machine.tensorrt if host.builds_plans else None
    kind = MachineKind(
        backend=host.usable[0], target=tensorrt and tensorrt.target, device=host.machine.device
    )
    return Maker(host_key(host), kind)


def hold_the_rejected(store: Store, maker: Maker) -> None:
    """Hold each version that only others have tried, and all of them have rejected.

    Call it before anything is built here, which would hide that. A model that has never had a live
    version has no callers to protect, so nothing of it is held.
    """
    outcomes = store.artifacts.all_outcomes()
    rejections = {
        source: next(iter(found.values())).error
        for source, found in outcomes.items()
        if maker.key not in found and all(outcome.error for outcome in found.values())
    }
    if not rejections:
        return
    served = {key for key, found in outcomes.items() if not all(o.error for o in found.values())}
    for name, entries in store.catalog.survey().items():
        sources = _source_keys(store, name, entries)
        if served.isdisjoint(sources.values()):
            continue
        for number in sources.keys() - entries.decided - entries.promoted:
            if error := rejections.get(sources[number]):
                why = f"It was rejected by another release, or on another kind of machine: {error}"
                store.catalog.decide(name, number, Decision(held=why))
                logs.event("rejected version held", model=name, version=number)


def served_before(outcomes: dict[str, Outcome], machine: MachineKind) -> Outcome | None:
    """Among the outcomes of one source, the one with which this kind of machine has served it."""
    if served := [each for each in outcomes.values() if each.machine == machine and not each.error]:
        return served[0]
    # Release 0.2.0 did not say who made an outcome, so a rejection among them may be ours.
    unnamed = [each for each in outcomes.values() if not each.machine]
    if any(each.error and machine.may_have_made(each) for each in unnamed):
        return None
    served = [each for each in unnamed if not each.error]
    own = [each for each in served if each.built and machine.may_have_made(each)]
    on_cpu = [each for each in served if each.traits and each.traits.device == "cpu"]
    return next(iter(own + on_cpu + served), None)


def check_loadable(earlier: Outcome, store: Store, host: Host) -> None:
    """Bring the files of an earlier engine to this machine, or raise StalePlan."""
    traits, machine = earlier.traits, maker_of(host).machine
    is_ours = host.has_gpu and machine.may_have_made(earlier)
    if not traits or (traits.device == "gpu" and not is_ours):
        raise StalePlan("It is for another kind of machine.")
    if not all(store.storage.is_intact(file) for each in earlier.all_stages for file in each.blobs):
        raise StalePlan("Its files in the store are damaged.")


def with_earlier_engine(rejection: Outcome, earlier: Outcome) -> Outcome:
    """Today's findings, and the engine that has served so far."""
    warning = (
        f"It serves on with the engine from before the upgrade, but would be rejected today. "
        f"{rejection.error}"
    )
    findings = {"verdict", "blockers", "report", "verified", "accuracy", "not_measured"}
    found = {name: value for name, value in rejection if name in findings and value}
    return earlier.model_copy(update=found | {"warning": warning})


def without_engine(rejection: Outcome, why: str) -> Outcome:
    """For a version that has served, and whose engine of that time is of no more use."""
    error = (
        f"{rejection.error} It served before the upgrade, but that engine cannot be loaded: {why} "
        f"No earlier version stands in for it; upload a mended one, promote another, or delete it."
    )
    return rejection.model_copy(update={"error": error})


def _source_keys(store: Store, name: str, entries: Entries) -> dict[int, str]:
    keys = {}
    for number in entries.live:
        with suppress(DamagedRecord):
            keys[number] = store.catalog.get(name, number).source.key
    return keys
