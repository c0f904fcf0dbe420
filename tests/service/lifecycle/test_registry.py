"""The lifecycle in this process, on a folder whose calls can be made to fail like a bucket's."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

import numpy as np
import pytest

from engines.records.files import sha256_of
from engines.records.options import Options
from service.cli.main import serve
from service.errors import BadRequest, Conflict, StoreDown, Unavailable
from service.lifecycle.model import Mounted
from service.lifecycle.parts import Lifecycle
from service.lifecycle.upload import ReceivedFile, Upload
from service.metrics.builds import BuildMetrics
from service.model_config import ModelConfig
from service.settings import Settings
from service.store.folder import Folder
from service.store.store import Store
from tests.cases.small import contradiction, scaler
from tests.service.serving.asking import ask

pytestmark = pytest.mark.slow
CALLS = "read", "create", "replace", "remove", "listing", "is_intact", "add_blob", "claim"


class Flaky(Folder):
    """Counts its calls, fails those in `failing`, and takes none on the event loop."""

    def __init__(self, root):
        super().__init__(root)
        self.calls, self.failing, self._paused = [], set(), {}
        for name in CALLS:
            setattr(self, name, self._watched(name, getattr(self, name)))

    @contextmanager
    def pausing(self, name):
        self._paused[name] = threading.Event()
        try:
            yield
        finally:
            self._paused.pop(name).set()

    def _watched(self, name, call):
        def watched(*arguments):
            assert threading.current_thread() is not threading.main_thread(), name
            self.calls.append(name)
            if resumed := self._paused.get(name):
                resumed.wait()
            if name in self.failing:
                raise StoreDown("The bucket is down.")
            return call(*arguments)

        return watched


class Alone:
    """A process with no other workers, and no model repository."""

    lose_device = staticmethod(pytest.fail)

    async def tell_workers(self, name, numbers):
        pass

    async def reread(self, name):
        pass


@asynccontextmanager
async def opened(folder, *flags):
    arguments = ["--backend", "onnxruntime", *map(str, flags)]
    settings = Settings.from_flags(serve.make_context("", arguments).params)
    store = Store(Flaky(folder / "store"))
    lifecycle = Lifecycle(store, settings.machine.find_host(), settings, BuildMetrics(), Alone())
    try:
        yield lifecycle
    finally:
        await lifecycle.close()
        store.storage.close()


def as_upload(folder, model):
    path = folder / f"{len(list(folder.iterdir()))}.onnx"
    path.write_bytes(model.SerializeToString())
    return Upload(ReceivedFile(path, sha256_of(path)), {}, None, Options())


async def deploy(lifecycle, name, model):
    with lifecycle.store.storage.scratch() as scratch:
        version = await lifecycle.registry.add(name, as_upload(scratch, model))
    await lifecycle.registry.settle(version)
    return version


async def factor(lifecycle, name, number=""):
    (y,) = await ask(lifecycle.models.endpoint(name, number), {"x": np.float32([[1, 1]])}, ["y"])
    return y[0, 0]


async def is_unready(lifecycle, **limits):
    ready = asyncio.ensure_future(lifecycle.tried_defaults(**limits))
    await asyncio.wait([ready], timeout=0.2)
    return ready.cancel()


async def through_an_outage(folder):
    async with opened(folder) as first, opened(folder) as new:
        await deploy(first, "m", scaler(2))
        first.store.storage.failing.update(CALLS)
        await first.reconciler.sync()
        assert await factor(first, "m") == 2
        for change in (
            first.registry.unload("m"),
            first.registry.pin("m", 1),
            first.registry.delete("m"),
        ):
            with pytest.raises(StoreDown):
                await change

        storage = new.store.storage
        storage.failing = {"listing"}
        await new.reconciler.sync()
        assert await is_unready(new)
        storage.failing = {"is_intact"}
        await new.reconciler.sync()
        await new.models.version("m", "1").settled()
        assert new.models.version("m", "1").standing == "failed: The bucket is down."
        assert await is_unready(new)

        storage.failing = set()
        await new.reconciler.sync()
        await new.tried_defaults()
        assert await factor(new, "m") == 2

        await new.reconciler.sync()
        storage.calls.clear()
        await new.reconciler.sync()
        assert set(storage.calls) <= {"read", "listing"}


def test_an_outage_refuses_changes_spares_inference_and_delays_a_new_replica(tmp_path):
    asyncio.run(through_an_outage(tmp_path))


async def with_a_build_that_never_ends(folder):
    async with opened(folder) as lifecycle:
        with lifecycle.store.storage.scratch() as scratch:
            upload = as_upload(scratch, scaler())
            lock = f"outcome {upload.source.key} {lifecycle.builder.maker.key}"
            async with lifecycle.store.storage.hold(lock):  # As another replica would.
                await lifecycle.registry.add("m", upload)

                assert await is_unready(lifecycle)
                await lifecycle.tried_defaults(patience=0)
                assert lifecycle.models.version("m", "1").state == "queued"


def test_an_upload_that_was_never_ready_delays_readiness_only_so_long(tmp_path):
    asyncio.run(with_a_build_that_never_ends(tmp_path))


async def mounting(folder):
    config = ModelConfig(max_queue_size=5)
    async with opened(folder) as lifecycle:
        await lifecycle.reconciler.sync()
        await lifecycle.mounter.mount("m", [Mounted(3, as_upload(folder, scaler(3)), config)])
        await lifecycle.tried_defaults()
        assert (await factor(lifecycle, "m", "3"), lifecycle.models.endpoint("m", "").config) == (
            3,
            config,
        )
        for change in deploy(lifecycle, "m", scaler()), lifecycle.registry.delete("m"):
            with pytest.raises(Conflict, match="read-only"):
                await change

        with pytest.raises(BadRequest, match=r"serves on as before.*version 3 is rejected"):
            await lifecycle.mounter.mount("m", [Mounted(3, as_upload(folder, contradiction()))])
        swap = asyncio.ensure_future(
            lifecycle.mounter.mount("m", [Mounted(1, as_upload(folder, scaler(7)))])
        )
        while not swap.done():
            assert await factor(lifecycle, "m") in (3, 7)
            await asyncio.sleep(0.005)
        assert [version.number for version in lifecycle.models.versions("m")] == [1]

        await lifecycle.registry.unload("m")
        with pytest.raises(Unavailable, match="unloaded"):
            await factor(lifecycle, "m")
        await asyncio.to_thread(lifecycle.store.collect, -1)
        (version,) = await lifecycle.registry.load("m")
        assert (await factor(lifecycle, "m"), version.is_being_made) == (7, False)
        assert await asyncio.to_thread(lifecycle.store.catalog.live) == set()


def test_mounted_versions_are_read_only_swap_warm_and_survive_collection(tmp_path):
    asyncio.run(mounting(tmp_path))


async def with_a_failing_pin(folder):
    async with opened(folder) as lifecycle:
        good, other = [await deploy(lifecycle, "m", scaler(k)) for k in (1, 2)]
        own = good.stored.source.blobs | good.outcome.blobs - other.outcome.blobs
        await lifecycle.registry.pin("m", 1)
        await lifecycle.registry.unload("m")
        for digest in own:
            lifecycle.store.storage.blob(digest).unlink()

        await lifecycle.registry.load("m")

        with pytest.raises(Unavailable, match='Version 1 of "m" is failed'):
            await factor(lifecycle, "m")
        await lifecycle.registry.delete("m", "1")
        assert await factor(lifecycle, "m") == 2


def test_the_version_that_was_rolled_back_from_never_stands_in_for_the_pinned_one(tmp_path):
    asyncio.run(with_a_failing_pin(tmp_path))
