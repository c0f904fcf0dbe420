"""Whether a version that is built and verified would break or harm the live one's callers."""

import asyncio
from collections.abc import Container, Iterator

from engines.adapters.answers import outputs_to_run
from engines.errors import ModelRefused, OutOfMemory
from engines.records.accuracy import percent
from engines.records.verification import Omission
from engines.sandbox.steps import Compared
from engines.text import quote
from service.lifecycle.builder import Builder
from service.lifecycle.ensembles import Ensembles
from service.lifecycle.promotion.interface import Interface, breaks, refused_size
from service.lifecycle.version import Version
from service.serving.wiring import Member
from service.store.artifacts import Outcome
from service.store.catalog import Decision

_MOST_BREAKS = 5


def needs_live(version: Version) -> bool:
    """`force` is also the way past a live version that hangs, so it measures only on request."""
    is_uploaded = version.stored.config is None
    return is_uploaded and (version.promote != "force" or _asks_for_a_measure(version))


async def judge(
    builder: Builder, ensembles: Ensembles, version: Version, live: Version | None
) -> Decision:
    decision = await _against(builder, version, live) if live else Decision(held=None)
    if live and not decision.held:
        assert version.outcome.signature
        new = Member(version.outcome.signature.as_served(), version.config)
        broken = next(ensembles.breaks(version.name, new), None)
        decision = decision.model_copy(update={"held": broken})
    held = {
        "auto": decision.held,
        "manual": f"It was uploaded with promote=manual. {decision.held or ''}".strip(),
        "force": None,
    }
    return decision.model_copy(update={"held": held[version.promote]})


async def _against(builder: Builder, version: Version, live: Version) -> Decision:
    """The decision that `promote=auto` would make."""
    theirs = live.outcome if live.state == "ready" else builder.served_outcome(live)
    assert theirs
    objections = []
    sides = _interface(live, theirs), _interface(version, version.outcome)
    if broken := await asyncio.to_thread(breaks, *sides):
        more = [f"and {len(broken) - _MOST_BREAKS} more"] if len(broken) > _MOST_BREAKS else []
        listed = "; ".join(broken[:_MOST_BREAKS] + more)
        objections.append(f"It would break the callers of version {live.number}: {listed}.")
    was, now = _embedding(theirs), _embedding(version.outcome)
    if was and now and was != now:
        objections.append(
            f"Its embedding is made with {now}, and version {live.number}'s with {was}."
        )
    if live.config.ensemble:
        return Decision(held=" ".join(objections) or None, against=live.number)
    if not _why_unverified(theirs) and (why := _why_unverified(version.outcome)):
        objections.append(f"It is not verified, and version {live.number} is. {why}")
    elif lost := _no_longer_verified(theirs, version.outcome, _used_outputs(theirs, sides[0])):
        objections.append(
            f"Its output {quote(lost)} is not verified, and that of version {live.number} is. "
            f"{_why_left_out(version.outcome, lost)}".strip()
        )
    if broken:
        compared = Compared(not_compared="It does not take and give what the live version does.")
    else:
        compared = await _compare(builder, version, live)
        objections += _harms(compared, version, live)
        # A configuration may keep callers from sizes that its graph takes.
        if not (compared.accuracy or compared.unrunnable or live.config.inputs):
            assert theirs.signature
            assert version.outcome.signature
            signatures = theirs.signature.as_served(), version.outcome.signature.as_served()
            if why := await asyncio.to_thread(refused_size, *signatures):
                objections.append(f"It refuses sizes that version {live.number} takes. {why}")
    omitted = compared.not_compared
    return Decision(
        held=" ".join(objections) or None,
        against=live.number,
        accuracy=[compared.accuracy] if compared.accuracy else [],
        not_measured=[Omission(what="the live version", reason=omitted)] if omitted else [],
    )


async def _compare(builder: Builder, version: Version, live: Version) -> Compared:
    if live.state != "ready":
        return Compared(not_compared=f"Version {live.number} is {live.state} on this server.")
    # Made-up inputs may be the very reason why verification is off.
    if version.stored.source.options.get("verify") == "off" and not _asks_for_a_measure(version):
        return Compared(not_compared="Verification is turned off, and there is no sample.")
    try:
        return await builder.compare(version, live)
    except (ModelRefused, OutOfMemory) as error:
        why = f"It could not be run beside version {live.number}. {error}"
        return Compared(unrunnable=why, not_compared=str(error))


def _harms(compared: Compared, version: Version, live: Version) -> Iterator[str]:
    yield from filter(None, [compared.nonfinite, compared.unrunnable, compared.reshaped])
    if not (floor := version.stored.source.options.get("min_agreement")):
        return
    if (found := compared.accuracy) is None:
        yield (
            f"Its agreement with version {live.number} could not be measured, and min_agreement "
            f"is {floor:g}. {compared.not_compared}"
        )
    elif found.agreement < floor:
        yield (
            f"Its agreement with version {live.number} is {percent(found.agreement)} "
            f"({found.measure}, output {quote(found.worst_output)}), and min_agreement is "
            f"{floor:g}."
        )


def _asks_for_a_measure(version: Version) -> bool:
    source = version.stored.source
    return bool(source.samples) or "min_agreement" in source.options


def _interface(version: Version, outcome: Outcome) -> Interface:
    assert outcome.signature
    is_confined = bool(outcome.traits and outcome.traits.bound_to_ranges and not outcome.spare)
    return Interface(outcome.signature.as_served(), version.config, is_confined=is_confined)


def _embedding(outcome: Outcome) -> str | None:
    """Vectors that callers have stored cannot be compared with those of other options."""
    adapter = outcome.signature and outcome.signature.adapter
    if not (adapter and (made := adapter.embedding)):
        return None
    return f"pooling={made.pooling or 'none'} normalize={str(made.normalize).lower()}"


def _used_outputs(outcome: Outcome, interface: Interface) -> Container[str]:
    assert outcome.signature
    adapter, served = outcome.signature.adapter, list(interface.outputs)
    return outputs_to_run(adapter, served) if adapter else served


def _why_unverified(outcome: Outcome) -> str | None:
    assert outcome.verified
    found = outcome.verified.failure or outcome.verified.verification
    return None if found.passed else found.reason or "No output could be compared."


def _no_longer_verified(live: Outcome, new: Outcome, used: Container[str]) -> str | None:
    """An output that callers use. A version passes as soon as any of its outputs does."""
    assert live.verified
    assert new.verified
    assert new.signature
    left_out = {port.name for port in new.signature.outputs} - {*new.verified.verification.outputs}
    verified = () if _why_unverified(live) else live.verified.verification.outputs
    return next((name for name in verified if name in left_out and name in used), None)


def _why_left_out(outcome: Outcome, output: str) -> str:
    omissions = outcome.verified.verification.not_compared if outcome.verified else []
    return next((each.reason for each in omissions if each.what == f"output {quote(output)}"), "")
