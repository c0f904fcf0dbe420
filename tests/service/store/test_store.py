"""What every kind of store promises. Each test runs on a folder and on a bucket."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from engines.sandbox.steps import BuildResult
from service.store.artifacts import EngineRecord, MachineKind, Maker, Obtained, Outcome, Plan
from service.store.catalog import DamagedRecord, Source
from service.store.mirror import Mirror
from tests.servers import eventually
from tests.service.store.blobs import LATER, NOW, add, digest_of


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def connect(request, opened, tmp_path):
    """Each call opens the same store, as another process would."""
    if request.param == "bucket":
        return request.getfixturevalue("replica")
    return lambda: opened(tmp_path / "store")


@pytest.fixture
def store(connect):
    return connect()


@pytest.fixture
def other(connect):
    return connect()


def build(store, source, content, host="host", machine=None):
    """Save a plan, and the outcome that names it."""
    result, timings = BuildResult(seconds=1, findings=[]), digest_of(content)[:32]
    plan = Plan(blob=add(store, content), bytes=1, result=result, timings=timings)
    store.artifacts.save_timings(timings, b"tactics")
    engine = EngineRecord(
        id=plan.blob[:32], target="t", device=None, state="built", bytes=1, seconds=1, cached=False
    )
    store.artifacts.save_plan(engine.id, plan)
    store.artifacts.save_outcome(
        source.key, host, Outcome(machine=machine, plans=[Obtained(engine=engine, plan=plan)])
    )
    return plan.blob


def everything(store):
    return {
        key
        for kind in ("blobs", "outcomes", "plans", "timings")
        for key in store.storage.listing(kind)
    }


def test_a_record_is_created_once_and_then_replaced_and_removed(store, other):
    assert store.storage.read("a/b") is None
    assert store.storage.create("a/b", b"")
    assert not other.storage.create("a/b", b"2")
    assert other.storage.read("a/b") == b""

    other.storage.replace("a/b", b"3")
    assert store.storage.read("a/b") == b"3"

    for each in store, other:
        each.storage.remove("a/b")
    assert store.storage.read("a/b") is None
    assert store.storage.create("a/b", b"4")


def test_a_listing_has_every_depth_and_shows_a_change(store):
    for key in "a/x", "a/deep/y", "ab/z":
        store.storage.create(key, b"1")
    before = store.storage.listing("a")

    store.storage.replace("a/x", b"2")

    after = store.storage.listing("a")
    assert {key: after[key].token != before[key].token for key in after} == {
        "a/x": True,
        "a/deep/y": False,
    }
    assert all(NOW < entry.age < LATER for entry in after.values())
    assert store.storage.listing("none") == {}


def test_a_mirror_follows_the_store_and_reads_only_what_changed(store, other, monkeypatch):
    mirror, read, reads = Mirror(store.storage, "a"), store.storage.read, []
    for name in "xyz":
        other.storage.create(f"a/{name}", b"1")
    mirror.refresh()
    monkeypatch.setattr(store.storage, "read", lambda key: reads.append(key) or read(key))

    other.storage.replace("a/x", b"2")
    other.storage.remove("a/y")

    assert mirror.refresh() == {"a/x": b"2", "a/z": b"1"}
    assert reads == ["a/x"]


def test_uploads_at_once_get_different_numbers(connect):
    stores = [connect() for _ in range(4)]

    def upload(index):
        return stores[index % 4].catalog.add("m", Source(model=str(index))).version

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(upload, range(16))) == list(range(1, 17))


def test_only_the_newest_version_stands_for_a_repeated_upload(store):
    numbers = [store.catalog.add("m", Source(model=digest)).version for digest in "aaba"]

    assert numbers == [1, 1, 2, 3]


@pytest.mark.parametrize("content", [b"", b"weights"])
def test_a_blob_reaches_another_process(store, other, content):
    digest = add(store, content)

    assert other.storage.is_intact(digest)
    assert other.storage.blob(digest).read_bytes() == content
    assert not other.storage.is_intact(digest_of(b"never sent"))


def test_a_damaged_blob_is_noticed_and_mended_by_its_twin(store, other):
    digest = add(store, b"1")
    store.storage.replace(f"blobs/{digest}", b"2")
    assert not other.storage.is_intact(digest)

    add(store, b"1")

    assert other.storage.is_intact(digest)


def test_a_lock_has_one_holder_and_a_waiter_can_give_up(store, other):
    async def enter(each, name):
        async with each.storage.hold(name):
            return True

    async def scenario():
        async with store.storage.hold("plan"):
            waiters = [asyncio.create_task(enter(each, "plan")) for each in (store, other, other)]
            assert await enter(other, "another plan")
            await asyncio.to_thread(other.collect, NOW)
            assert not (await asyncio.wait(waiters, timeout=0.7))[0]
            waiters.pop().cancel()
        assert await asyncio.gather(*waiters) == [True, True]

    asyncio.run(scenario())
    store.collect(NOW)
    assert len(store.storage.listing("locks")) <= 3  # A folder's own guards stay.


def test_collection_keeps_what_is_needed_and_what_is_new(store):
    shared, data, lost = (add(store, text) for text in (b"1", b"2", b"3"))
    kept = store.catalog.add("kept", Source(model=shared, data={"w": data}))
    build(store, kept.source, b"kept plan")
    needed = everything(store) - {f"blobs/{lost}"}
    build(store, store.catalog.add("gone", Source(model=shared, sample=lost)).source, b"lost plan")
    store.catalog.delete("gone", 1)
    before = everything(store)

    store.collect(LATER)
    assert everything(store) == before

    store.collect(NOW)
    assert everything(store) == needed


def test_an_upgrade_frees_what_its_kind_of_machine_made_once_no_process_uses_it(connect, store):
    here, elsewhere = (MachineKind(backend="b", target="t", device=d) for d in (None, "other"))
    source, maker = store.catalog.add("m", Source(model="m")).source, Maker("new", here)
    machines = {"old": here, "unnamed": None, "running": here, "elsewhere": elsewhere}
    plans = {h: build(store, source, h.encode(), h, machine) for h, machine in machines.items()}
    running = connect()
    running.storage.claim("running")
    eventually(lambda: store.storage.claimed() == {"running"})

    def left(grace):
        store.collect(grace, maker)
        hosts = set(store.artifacts.all_outcomes()[source.key]) - {"new"}
        assert len(everything(store) - {f"outcomes/{source.key}/new.json"}) == 3 * len(hosts)
        assert all(store.storage.is_intact(plans[host]) for host in hosts)
        return hosts

    assert left(NOW) == set(machines)  # The new release has made nothing yet.
    store.artifacts.save_outcome(source.key, "new", Outcome(machine=here, error="Rejected."))
    assert left(NOW) == set(machines)
    store.artifacts.save_outcome(source.key, "new", Outcome(machine=here))
    assert left(LATER) == set(machines)
    assert left(NOW) == {"running", "elsewhere"}


def test_work_in_progress_keeps_its_files_however_long_it_takes(store, other):
    with store.storage.scratch() as scratch:
        digest = add(store, b"1", scratch)
        other.collect(NOW)
        assert everything(other) == {f"blobs/{digest}"}

    eventually(lambda: other.collect(NOW) or not everything(other))


def test_a_pinned_source_keeps_its_plan_though_no_version_names_it(store, other):
    source = Source(model="mounted")
    with store.storage.scratch() as scratch:
        store.storage.claim(source.key, scratch)
        plan = build(store, source, b"plan")
        eventually(lambda: other.storage.claimed() == {source.key})
        other.collect(NOW)

        assert other.artifacts.outcome(source.key, "host").plans[0].plan.blob == plan
        assert other.artifacts.plan(plan[:32])
        assert other.storage.is_intact(plan)

    eventually(lambda: other.collect(NOW) or not everything(other))


@pytest.mark.parametrize("step", ["condemn", "remove"])
def test_an_upload_survives_a_collection_that_had_chosen_its_twin(
    connect, store, other, monkeypatch, step
):
    digest, done = add(other, b"1"), threading.Event()
    original = getattr(other.storage, step)

    def upload():
        with store.storage.scratch() as scratch:
            store.catalog.add("m", Source(model=add(store, b"1", scratch)))
        done.set()

    def interrupted(argument):
        threading.Thread(target=upload).start()
        done.wait(0.7)  # It either ends, or has to wait for this collection.
        return original(argument)

    eventually(lambda: not store.storage.claimed())
    monkeypatch.setattr(other.storage, step, interrupted)
    other.collect(NOW)

    eventually(done.is_set)
    assert connect().storage.is_intact(digest)


def test_nothing_is_collected_while_a_record_cannot_be_read(store, other):
    digest = add(store, b"1")
    store.catalog.add("m", Source(model=digest))
    store.storage.replace("models/m/1.json", b"{")

    with pytest.raises(DamagedRecord):
        other.collect(NOW)
    assert other.storage.is_intact(digest)


def test_what_other_hosts_made_is_known_after_a_refresh(store, other):
    source = Source(model="m")
    plan = build(other, source, b"plan")
    other.storage.replace(f"outcomes/{source.key}/damaged.json", b"{")

    store.artifacts.refresh()

    (outcome,) = store.artifacts.outcomes(source.key).values()
    assert outcome.plans[0].plan.blob == plan


def test_the_stamp_is_new_after_each_change_and_after_each_repeated_one(store, other):
    changes = [
        lambda: store.catalog.add("m", Source(model="a")),
        lambda: store.catalog.amend("m", lambda _: {"pinned": 1}),
        lambda: store.catalog.delete("m", 1),
    ]
    stamps = [other.catalog.stamp()]

    for change in changes:
        for _ in range(2):  # The first may have got a 503 after it was stored.
            change()
            stamps.append(other.catalog.stamp())

    assert len(set(stamps)) == 7
