"""Two registries on one store. Each lists it only when it is told to, so one can lag behind."""

import asyncio
from types import SimpleNamespace

import pytest

from service.errors import NotFound, Unavailable
from service.lifecycle.model import Mounted
from service.model_config import ModelConfig
from service.store.catalog import Catalog
from service.triton.mounts import Repository
from tests.cases.small import scaler
from tests.service.lifecycle.test_registry import as_upload, deploy, factor, opened
from tests.service.triton.repositories import write

pytestmark = pytest.mark.slow


def run(scenario, folder):
    async def with_both():
        async with opened(folder) as first, opened(folder) as second:
            await first.reconciler.sync()
            await second.reconciler.sync()
            await scenario(first, second)

    asyncio.run(with_both())


async def deploy_to_both(first, second, name, model):
    version = await deploy(first, name, model)
    await second.reconciler.sync()
    await second.models.version(name, str(version.number)).settled()
    return version


def numbers(lifecycle, name):
    return [version.number for version in lifecycle.models.versions(name)]


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_deleted_default_answers_until_its_successor_is_warm_there_too(tmp_path, is_pinned):
    async def scenario(first, second):
        await deploy_to_both(first, second, "m", scaler(1))
        await first.registry.pin("m", 1 if is_pinned else None)
        await second.reconciler.sync()
        await deploy(first, "m", scaler(2))
        await first.registry.delete("m", "1")

        with second.store.storage.pausing("is_intact"):
            await second.reconciler.sync()

            assert await factor(second, "m") == 1
            with pytest.raises(NotFound, match="has been deleted"):
                await second.registry.pin("m", 1)
            assert second.models.version("m", "2").state == "queued"
        await second.models.version("m", "2").settled()
        await second.reconciler.sync()
        assert (numbers(second, "m"), await factor(second, "m")) == ([2], 2)

    run(scenario, tmp_path)


def test_a_deleted_default_does_not_wait_for_a_version_that_is_ready_nowhere(tmp_path):
    async def scenario(first, second):
        await deploy_to_both(first, second, "m", scaler(1))
        with first.store.storage.scratch() as scratch:
            upload = as_upload(scratch, scaler(2))
            lock = f"outcome {upload.source.key} {first.builder.maker.key}"
            async with first.store.storage.hold(lock):
                await first.registry.add("m", upload)
                await first.registry.delete("m", "1")

                await second.reconciler.sync()

                with pytest.raises(Unavailable, match='Version 2 of "m" is queued'):
                    await factor(second, "m")

    run(scenario, tmp_path)


def test_a_version_that_was_deleted_elsewhere_lends_its_files_to_no_new_one(tmp_path):
    async def scenario(first, second):
        await deploy_to_both(first, second, "m", scaler(1))
        await first.registry.delete("m")
        await asyncio.to_thread(first.store.collect, -1)

        with pytest.raises(NotFound):
            await second.registry.reconfigure("m", ModelConfig(max_batch_size=2))

        assert await asyncio.to_thread(first.store.catalog.live) == set()

    run(scenario, tmp_path)


def test_an_unloaded_model_of_a_repository_keeps_what_was_built_through_a_restart(tmp_path):
    mounted = [Mounted(1, as_upload(tmp_path, scaler(3)))]

    async def scenario():
        async with opened(tmp_path) as lifecycle:
            await lifecycle.reconciler.sync()
            await lifecycle.mounter.mount("m", mounted)
            await lifecycle.tried_defaults()
            await lifecycle.registry.unload("m")
        async with opened(tmp_path) as lifecycle:
            await lifecycle.reconciler.sync()
            await lifecycle.mounter.mount("m", mounted)
            await asyncio.to_thread(lifecycle.store.collect, -1)

            (version,) = await lifecycle.registry.load("m")

            assert (version.state, version.is_being_made) == ("ready", False)

    asyncio.run(scenario())


def test_only_a_change_made_elsewhere_costs_a_listing_of_every_model(tmp_path, monkeypatch):
    async def scenario(first, second):
        listed, listing = [], first.store.storage.listing
        monkeypatch.setattr(
            first.store.storage, "listing", lambda p: listed.append(p) or listing(p)
        )

        await deploy(first, "m", scaler(1))
        await first.registry.pin("m", 1)
        await first.registry.unload("m")
        await first.registry.delete("m")
        assert set(listed) == {"models/m"}

        await first.reconciler.sync()
        listed.clear()
        await first.reconciler.sync()
        assert "models" not in listed

        await deploy(second, "other", scaler(1))
        await first.reconciler.sync()
        assert first.models.names() == ["other"]

    run(scenario, tmp_path)


def test_a_change_that_left_no_stamp_is_found_by_a_later_listing(tmp_path, monkeypatch):
    monkeypatch.setattr("service.lifecycle.snapshot._RELIST_SECONDS", 0)

    async def scenario(first, second):
        await deploy_to_both(first, second, "m", scaler(1))
        monkeypatch.setattr(Catalog, "_restamp", lambda _: None)
        await first.registry.delete("m")

        await second.reconciler.sync()

        assert second.models.names() == []

    run(scenario, tmp_path)


def test_a_description_is_collected_once_its_file_is_no_longer_mounted(tmp_path):
    async def scenario(lifecycle, _):
        root, kept = tmp_path / "models", []
        for k in 1, 2:
            write(root, {"m.onnx": scaler(k)})
            settings = SimpleNamespace(model_repository=root, model_name=None)
            await Repository(lifecycle, settings).mount_all()
            await lifecycle.tried_defaults()
            await lifecycle.loader.wound_down()
            await asyncio.to_thread(lifecycle.store.collect, -1)
            kept.append({path.name for path in (tmp_path / "store/descriptions").iterdir()})

        assert [len(kept[0]), len(kept[1]), len(kept[0] | kept[1])] == [1, 1, 2]

    run(scenario, tmp_path)


def test_deleting_a_model_takes_a_version_that_is_damaged_too(tmp_path):
    async def scenario(first, _):
        (tmp_path / "store/models/m").mkdir(parents=True)
        (tmp_path / "store/models/m/1.json").write_text("{")

        await first.registry.delete("m")

        await asyncio.to_thread(first.store.collect, -1)  # The damage would stop it.

    run(scenario, tmp_path)
