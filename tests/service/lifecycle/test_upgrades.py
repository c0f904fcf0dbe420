"""What was live stays live, whatever a new release makes of the stored versions."""

import asyncio
import json
import shutil

import pytest

from service.errors import NotFound, Unavailable
from service.lifecycle.views import plan_blob, version_record
from service.model_config import ModelConfig
from service.store.artifacts import MachineKind, Maker
from service.store.catalog import StoredVersion
from tests.cases.small import contradiction, scaler
from tests.fixtures.make_store import STORES
from tests.service.lifecycle.promotion.test_agreement import settled
from tests.service.lifecycle.test_registry import as_upload, deploy, factor, opened

pytestmark = pytest.mark.slow
NAN = scaler(float("nan"))  # Release 0.2.0 passed it.


class Release:
    """The store that release 0.2.0 wrote, with only versions 1 and 2 of one model and no pin."""

    def __init__(self, folder):
        self.root = shutil.copytree(STORES / "0.2.0", folder / "store")
        for path in self.root.glob("models/*/*"):
            if path.relative_to(self.root).as_posix() not in map(self._record, (1, 2)):
                path.unlink()
        kept = {self.source(number).key for number in (1, 2)}
        for path in self.root.glob("outcomes/*"):
            if path.name not in kept:
                shutil.rmtree(path)

    def source(self, number):
        content = (self.root / self._record(number)).read_bytes()
        return StoredVersion.model_validate_json(content).source

    def outcome(self, number):
        return next((self.root / "outcomes" / self.source(number).key).iterdir())

    def amend_outcome(self, number, **fields):
        path = self.outcome(number)
        path.write_text(json.dumps(json.loads(path.read_bytes()) | fields))

    def reject(self, number):
        self.amend_outcome(number, error="It is refused.", backend=None, graph=None)

    def swap_source(self, number, model, **options):
        """What the release made of the version stays, and today's code gets another file."""
        upload, made = as_upload(self.root / "blobs", model), self.outcome(number).parent
        upload.model.path.rename(self.root / "blobs" / upload.model.sha256)
        source = {"model": upload.model.sha256, "options": options}
        path = self.root / self._record(number)
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"source": source}))
        made.rename(made.with_name(self.source(number).key))

    def _record(self, number):
        return f"models/scaled/{number}.json"


@pytest.fixture
def release(tmp_path):
    return Release(tmp_path)


def in_turn(folder, *scenarios):
    """Each gets a newly started server, and a collection follows it."""

    async def run():
        for scenario in scenarios:
            async with opened(folder) as lifecycle:
                await settled(lifecycle)
                await scenario(lifecycle)
                await asyncio.to_thread(lifecycle.store.collect, -1, lifecycle.builder.maker)

    asyncio.run(run())


def record(lifecycle, number):
    return version_record(lifecycle, lifecycle.models.version("scaled", str(number)))


def test_a_version_that_was_rejected_is_held_until_it_is_promoted(tmp_path, release):
    release.reject(2)
    earlier = [release.outcome(number) for number in (1, 2)]

    async def held(lifecycle):
        assert record(lifecycle, 2).held.endswith("kind of machine: It is refused.")
        assert [await factor(lifecycle, "scaled", number) for number in ("", "2")] == [1, 2]

    async def promoted(lifecycle):
        assert not any(path.exists() for path in earlier)
        await held(lifecycle)
        await lifecycle.registry.pin("scaled", 2)
        await lifecycle.registry.pin("scaled", None)
        assert (record(lifecycle, 2).held, await factor(lifecycle, "scaled")) == (None, 2)

    in_turn(tmp_path, held, promoted)


def test_a_held_version_that_is_sent_again_is_a_new_upload(tmp_path, release):
    release.swap_source(2, scaler(7))
    release.reject(2)

    async def scenario(lifecycle):
        assert (await deploy(lifecycle, "scaled", scaler(7))).number == 3
        assert await factor(lifecycle, "scaled") == 7

    in_turn(tmp_path, scenario)


def test_a_version_that_is_rejected_again_shows_no_hold(tmp_path, release):
    release.swap_source(2, contradiction())
    release.reject(2)

    async def scenario(lifecycle):
        assert (record(lifecycle, 2).state, record(lifecycle, 2).held) == ("rejected", None)
        assert await factor(lifecycle, "scaled") == 1

    in_turn(tmp_path, scenario)


def test_nothing_is_held_of_a_model_that_has_never_served(tmp_path, release):
    for number in 1, 2:
        release.reject(number)

    async def scenario(lifecycle):
        assert await factor(lifecycle, "scaled") == 2

    in_turn(tmp_path, scenario, scenario)


@pytest.mark.parametrize(
    ("model", "options", "why"),
    [
        (NAN, {}, "NaN for every input"),
        (contradiction(), {}, "The model is invalid"),
        (scaler(), {"dim": ["absent:1"]}, '"absent"'),
    ],
    ids=["unverified", "invalid", "bad-options"],
)
def test_a_live_version_that_would_now_be_rejected_serves_on_as_it_did(
    tmp_path, release, model, options, why
):
    release.swap_source(2, model, **options)

    async def scenario(lifecycle):
        assert (record(lifecycle, 2).state, record(lifecycle, 2).error) == ("ready", None)
        assert why in record(lifecycle, 2).warning
        assert await factor(lifecycle, "scaled") == 2

    in_turn(tmp_path, scenario, scenario)


def test_its_file_is_rejected_in_a_new_upload_or_load(tmp_path, release):
    release.swap_source(2, NAN)

    async def scenario(lifecycle):
        loaded = await lifecycle.registry.reconfigure("scaled", ModelConfig(max_queue_size=5))
        await loaded.settled()
        uploaded = await deploy(lifecycle, "other", NAN)

        assert (loaded.state, uploaded.state) == ("rejected", "rejected")
        assert record(lifecycle, 2).verification.passed is False

    in_turn(tmp_path, scenario)


def test_no_version_stands_in_for_a_live_one_whose_earlier_engine_is_lost(tmp_path, release):
    graph = json.loads(release.outcome(2).read_bytes())["graph"]
    (release.root / "blobs" / graph["model"]).unlink()
    release.swap_source(2, NAN)

    async def scenario(lifecycle):
        with pytest.raises(Unavailable, match=r"Version 2 .*NaN.*damaged. No earlier version"):
            await factor(lifecycle, "scaled")
        await lifecycle.registry.pin("scaled", 1)
        assert await factor(lifecycle, "scaled") == 1

    in_turn(tmp_path, scenario)


def test_a_plan_from_before_is_neither_listed_nor_served(tmp_path, release, monkeypatch):
    """As for a model in FP64, which had a plan and now has none. Another machine's stays."""
    plan = {"blob": "plan", "bytes": 1, "result": {"seconds": 1, "findings": []}}
    for number, device in (1, "another GPU"), (2, "this GPU"):
        engine = {"id": "old", "target": "t", "device": device, "state": "built", "bytes": 1}
        release.amend_outcome(number, engine=engine | {"seconds": 1, "cached": False}, plan=plan)
    machine = MachineKind(backend="onnxruntime", target="t", device="this GPU")
    monkeypatch.setattr("service.lifecycle.builder.maker_of", lambda _: Maker("new", machine))

    async def scenario(lifecycle):
        assert [len(record(lifecycle, number).engines) for number in (1, 2)] == [1, 0]
        with pytest.raises(NotFound, match='Unknown plan "old"'):
            await plan_blob(lifecycle, lifecycle.models.version("scaled", "2"), "old")

    in_turn(tmp_path, scenario)
