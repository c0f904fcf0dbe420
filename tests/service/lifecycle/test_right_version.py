"""Whatever has happened to the store, the right version answers, or none does."""

import asyncio
import shutil
from contextlib import suppress

import numpy as np
import pytest

from service.errors import Unavailable
from service.lifecycle.gauges import read_traffic
from service.lifecycle.views import model_record, version_record
from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.service.lifecycle.test_registry import deploy, factor, opened

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`back` was rolled back from version 2 to 1, and `m` follows its newest."""
    folder = tmp_path_factory.mktemp("made")

    async def main():
        async with opened(folder) as lifecycle:
            await lifecycle.reconciler.sync()
            for name, number in ("back", 1), ("back", 2), ("m", 1), ("m", 2), ("lone", 1):
                await deploy(lifecycle, name, scaler(number))
            await lifecycle.registry.pin("back", 1)

    asyncio.run(main())
    return folder / "store"


@pytest.fixture
def store(made, tmp_path):
    return shutil.copytree(made, tmp_path / "store")


def restart(store, scenario, *flags):
    async def main():
        async with opened(store.parent, *flags) as lifecycle:
            await lifecycle.reconciler.sync()
            await lifecycle.tried_defaults()
            await scenario(lifecycle)

    asyncio.run(main())


def spoil(path, how):
    if how == "missing":
        return path.unlink()
    if isinstance(how, tuple):
        assert how[0] in path.read_text()
        return path.write_text(path.read_text().replace(*how))
    if how == "garbled":
        return path.write_bytes(path.read_bytes()[:9])
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    return path.mkdir() if how == "folder" else path.symlink_to(path.name)


FILES = "back/1.intent", "back/1.json", "m/2.json", "m/2.decision"


@pytest.mark.parametrize(
    ("file", "how"),
    [
        *((file, how) for file in FILES for how in ("garbled", "folder", "unreadable")),
        ("back/1.json", "missing"),
        ("back/1.json", ('"version":1', '"version":3')),
        ("m/2.json", ('"name":"m"', '"name":"n"')),
        ("back/1.intent", ("pinned", "qinned")),
    ],
)
def test_damage_never_brings_another_version_back_and_says_how_to_mend_it(store, file, how):
    spoil(store / "models" / file, how)
    name = file.split("/")[0]
    choice = 2 if file == "back/1.json" else 1

    async def damaged(lifecycle):
        await lifecycle.registry.unload(name)  # No other change may cover the damage up.
        await lifecycle.registry.load(name)
        with pytest.raises(Unavailable, match=r"is damaged.*tensorgate promote"):
            await factor(lifecycle, name)
        assert "is damaged" in model_record(lifecycle, name).error
        assert await factor(lifecycle, name, str(choice)) == choice
        assert await factor(lifecycle, "lone") == 1

        await lifecycle.registry.pin(name, choice)

        assert await factor(lifecycle, name) == choice

    restart(store, damaged)


@pytest.mark.parametrize("path", ["lone/1.json", "lone"])
def test_a_model_that_cannot_be_read_stops_no_other_and_loses_no_file(store, path):
    spoil(store / "models" / path, "unreadable")
    blobs = set((store / "blobs").iterdir())

    async def scenario(lifecycle):
        with pytest.raises(Unavailable, match=f"models/{path} cannot be read"):
            await factor(lifecycle, "lone")
        assert lifecycle.models.traffic("lone", "") is not None
        assert "lone" in [name for name, _, _ in read_traffic(lifecycle.models)]
        assert await factor(lifecycle, "m") == 2
        with pytest.raises(Exception, match=f"models/{path}"):
            await asyncio.to_thread(lifecycle.store.collect, 0)

    restart(store, scenario)
    assert set((store / "blobs").iterdir()) == blobs


def test_a_damaged_version_can_be_deleted_or_restored(store):
    whole = (record := store / "models/m/2.json").read_bytes()
    spoil(record, "garbled")
    spoil(store / "models/back/1.json", "garbled")

    async def scenario(lifecycle):
        await lifecycle.registry.delete("back", "1")
        assert await factor(lifecycle, "back") == 2

        record.write_bytes(whole)
        await lifecycle.registry.load("m")
        assert await factor(lifecycle, "m") == 2

    restart(store, scenario)


def test_an_older_version_does_not_answer_while_the_live_one_loads(store):
    async def main():
        async with opened(store.parent) as lifecycle:
            with lifecycle.store.storage.pausing("is_intact"):
                await lifecycle.reconciler.sync()
                await lifecycle.models.version("m", "1").settled()

                with pytest.raises(Unavailable, match='Version 2 of "m" is queued'):
                    await factor(lifecycle, "m")
            await lifecycle.tried_defaults()
            assert await factor(lifecycle, "m") == 2

    asyncio.run(main())


def test_a_start_loads_the_live_versions_and_a_request_any_other(store):
    async def scenario(lifecycle):
        def resident(name):
            return [version_record(lifecycle, v).resident for v in lifecycle.models.versions(name)]

        assert (resident("back"), resident("m")) == ([True, False], [False, True])
        assert await factor(lifecycle, "m", "1") == 1
        assert resident("m") == [True, True]

    restart(store, scenario)


def test_a_file_that_is_damaged_while_its_version_is_out_of_memory_is_made_again(store):
    async def scenario(lifecycle):
        version = lifecycle.models.version("m", "1")
        spoil(store / "blobs" / version.outcome.stages[0].file, "garbled")

        with pytest.raises(Unavailable, match="damaged"):
            await factor(lifecycle, "m", "1")

        await version.settled()
        assert await factor(lifecycle, "m", "1") == 1

    restart(store, scenario)


@pytest.mark.parametrize("folder", ["", "blobs"])
def test_a_folder_that_is_away_for_a_while_costs_no_model(store, folder):
    async def scenario(lifecycle):
        away = (store / folder).rename(store.parent / "away")
        with suppress(Unavailable):
            await lifecycle.reconciler.sync()

        assert await factor(lifecycle, "m") == 2
        with pytest.raises(Unavailable, match=r"The store at .* cannot be read"):
            await factor(lifecycle, "m", "1")

        away.rename(store / folder)
        assert await factor(lifecycle, "m", "1") == 1

    restart(store, scenario)


def test_a_model_that_cannot_fit_fails_with_the_sizes_and_never_takes_over(store):
    text = "(float[n, 2] x) => (float[n, 2] y) { wide = MatMul(x, up)  y = MatMul(wide, down) }"
    weights = np.ones((2, 500_000), np.float32)

    async def upload(lifecycle):
        version = await deploy(lifecycle, "m", proto(text, up=weights, down=weights.T))

        assert version.state == "failed"
        assert "MiB of memory, but the budget of a worker is 4 MiB" in version.outcome.error
        await still_serves(lifecycle)

    async def still_serves(lifecycle):
        assert await factor(lifecycle, "m") == 2

    restart(store, upload, "--memory-budget", 4)
    restart(store, still_serves, "--memory-budget", 4)


def test_a_store_that_takes_no_write_is_named_and_its_models_answer(store):
    async def scenario(lifecycle):
        shutil.rmtree(store / "tmp")
        (store / "tmp").touch()

        for change in deploy(lifecycle, "new", scaler()), lifecycle.registry.pin("m", 1):
            with pytest.raises(Unavailable, match=f"The store at {store} cannot be written"):
                await change
        assert await factor(lifecycle, "m") == 2

    restart(store, scenario)


def test_a_models_counts_outlive_its_versions(store):
    async def scenario(lifecycle):
        await factor(lifecycle, "m")
        await lifecycle.registry.delete("m", "2")
        await factor(lifecycle, "m")

        counts = {key[:2]: key[2].successes for key in read_traffic(lifecycle.models)}
        assert (counts["m", "1"], counts["m", "2"]) == (1, 1)

    restart(store, scenario)
