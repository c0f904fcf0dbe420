"""Every process holds the same versions: in races, at restarts, and after faults."""

import asyncio
import json
import shutil

import pytest

from engines.sandbox.parent import Crashed
from service.errors import StoreDown, Unavailable
from service.store.catalog import Catalog
from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.servers import Server
from tests.service.lifecycle.promotion.test_holds import one_row, through
from tests.service.lifecycle.test_lifecycle import CPU
from tests.service.lifecycle.test_registry import as_upload, deploy, factor, opened
from tests.service.lifecycle.test_several_servers import deploy_to_both, run
from tests.service.workers.crew import lines

pytestmark = pytest.mark.slow


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def settled(lifecycle):
    await lifecycle.reconciler.sync()
    for version in lifecycle.models.all_versions():
        await version.settled()


async def add(lifecycle, model):
    with lifecycle.store.storage.scratch() as scratch:
        return await lifecycle.registry.add("m", as_upload(scratch, model))


def stalling(lifecycle, version):
    """As a replica does that takes long to build it."""
    return lifecycle.store.storage.hold(
        f"outcome {version.source_key} {lifecycle.builder.maker.key}"
    )


def with_output(name):
    ports = f"(float[n, 2] x) => (float[n, 2] y, float[n, 2] {name})"
    return proto(f"{ports} {{ y = Abs(x) {name} = Neg(x) }}")


def test_of_two_that_race_the_second_is_judged_against_the_first(tmp_path):
    async def scenario(first, second):
        await deploy_to_both(first, second, "m", scaler(1))
        async with first.store.storage.hold("promotion m"):
            racers = [await add(first, with_output("a")), await add(second, with_output("b"))]
            await until(lambda: all(each.outcome.verified for each in racers))
            assert [first.models.default_version("m"), second.models.default_version("m")] == [1, 1]

        await asyncio.gather(settled(first), settled(second))

        holds = [
            [each.held for each in lifecycle.models.versions("m")] for lifecycle in (first, second)
        ]
        winner = first.models.default_version("m")
        (why,) = filter(None, holds[0])
        assert (holds[0], winner) == (holds[1], second.models.default_version("m"))
        assert f"callers of version {winner}: output" in why

    run(scenario, tmp_path)


@pytest.mark.parametrize("is_decided", [True, False])
def test_a_harmful_version_never_answers_while_the_live_one_is_made_anew(tmp_path, is_decided):
    async def scenario():
        async with opened(tmp_path) as lifecycle:
            live, _ = [await deploy(lifecycle, "m", model) for model in (scaler(1), one_row(2))]
        shutil.rmtree(tmp_path / "store/outcomes")  # As an upgrade outdates them.
        if not is_decided:  # As after a kill.
            (tmp_path / "store/models/m/2.decision").unlink()

        async with opened(tmp_path) as lifecycle:
            async with stalling(lifecycle, live):
                await lifecycle.reconciler.sync()
                new = lifecycle.models.version("m", "2")
                await until(lambda: new.endpoint if is_decided else new.outcome.verified)
                with pytest.raises(Unavailable, match='Version 1 of "m" is queued'):
                    await factor(lifecycle, "m")
            await settled(lifecycle)

            assert "callers of version 1" in new.held
            assert [await factor(lifecycle, "m", number) for number in ("", "2")] == [1, 2]

    asyncio.run(scenario())


def test_a_version_whose_decision_cannot_be_stored_waits_for_the_store(tmp_path, monkeypatch):
    def down(*_):
        raise StoreDown("The bucket is down.")

    async def scenario(first, _):
        await deploy(first, "m", scaler(1))
        with monkeypatch.context() as outage:
            outage.setattr(Catalog, "decide", down)
            assert (await deploy(first, "m", scaler(2))).state == "failed"
            assert await factor(first, "m") == 1

        await settled(first)

        assert await factor(first, "m") == 2

    run(scenario, tmp_path)


def test_only_a_later_upload_pays_for_a_comparison_and_a_crash_in_it_holds(tmp_path, monkeypatch):
    async def crash(*_):
        raise Crashed("The child crashed.")

    async def scenario(first, _):
        monkeypatch.setattr(first.builder, "compare", crash)

        holds = [(await deploy(first, "m", scaler(k))).held for k in (1, 2)]

        assert holds == [None, "It could not be run beside version 1. The child crashed."]

    run(scenario, tmp_path)


def test_a_version_that_serves_only_elsewhere_still_has_callers(tmp_path):
    async def scenario(first, second):
        live = await deploy(first, "m", scaler(1))
        for digest in live.stored.source.blobs | live.outcome.blobs:
            first.store.storage.blob(digest).unlink()
        await settled(second)
        assert second.models.version("m", "1").state == "failed"

        assert "callers of version 1" in (await deploy(second, "m", one_row(2))).held

    run(scenario, tmp_path)


def test_what_an_earlier_release_stored_is_never_held_but_is_protected(tmp_path):
    async def scenario():
        async with opened(tmp_path) as lifecycle:
            for model in scaler(1), one_row(2):
                await deploy(lifecycle, "m", model)
        for path in (tmp_path / "store/models/m").iterdir():
            record = json.loads(path.read_bytes())
            path.unlink()
            if record.pop("gated", None):
                path.write_text(json.dumps(record))

        async with opened(tmp_path) as lifecycle:
            await settled(lifecycle)
            assert await factor(lifecycle, "m") == 2
            renamed = proto("(float[1, 2] u) => (float[1, 2] y) { y = Neg(u) }")
            assert "callers of version 2" in (await deploy(lifecycle, "m", renamed)).held

    asyncio.run(scenario())


def test_a_damaged_decision_holds_until_the_version_is_promoted(tmp_path):
    async def scenario(first, second):
        for model in scaler(1), one_row(2):
            await deploy(first, "m", model)
        (tmp_path / "store/models/m/2.decision").write_text("{}")

        await settled(second)

        assert "damaged" in second.models.version("m", "2").held
        with pytest.raises(Unavailable, match=r"2\.decision is damaged"):
            await factor(second, "m")
        await second.registry.pin("m", 2)
        await second.registry.pin("m", None)
        await first.reconciler.sync()
        assert [await factor(lifecycle, "m") for lifecycle in (first, second)] == [2, 2]

    run(scenario, tmp_path)


def test_workers_agree_at_once_and_after_a_kill(tmp_path):
    def seen_by(both):
        records = [line.ask("GET", "/api/v1/models/m/versions/2")[1] for line in both]
        return [line.factor("m") for line in both], {record["held"] for record in records}

    with Server(tmp_path, *CPU, "--workers", 2) as server, lines(server) as both:
        server.deploy("m", scaler(1))
        why = server.put("m", through("n = Neg(x) y = Sqrt(n)")).json()["held"]
        assert ("NaN" in why, seen_by(both)) == (True, ([1, 1], {why}))
        server.process.kill()

    with Server(tmp_path, *CPU, "--workers", 2) as server, lines(server) as both:
        assert seen_by(both) == ([1, 1], {why})
        server.deploy("m", scaler(3))
        assert seen_by(both) == ([3, 3], {why})
