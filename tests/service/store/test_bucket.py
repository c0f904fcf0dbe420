"""What only a bucket needs: a cache, leases, and a way through outages and wrong settings."""

import asyncio
import base64
import hashlib
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from service.errors import CannotStart, StoreDown
from service.store.catalog import Source
from tests.buckets import aws_environment, free_ports
from tests.servers import eventually
from tests.service.store.blobs import LATER, NOW, add, digest_of

pytest.importorskip("boto3")
from service.store import leases, s3


def requests_of(store):
    """A list that gets the operation of each request from now on."""
    made, objects = [], store.storage._objects
    for client in objects._client, objects._patient:
        client.meta.events.register("before-call", lambda model, **_: made.append(model.name))
    return made


def point_at(monkeypatch, endpoint):
    for name, value in aws_environment(endpoint).items():
        monkeypatch.setenv(name, value)


def test_a_large_file_goes_in_parts_and_is_fetched_once_for_a_shared_cache(replica, tmp_path):
    content, sender = random.Random(0).randbytes(2 * s3.PART_BYTES + 1), replica()
    workers = [replica(tmp_path / "shared") for _ in range(3)]
    sent, *fetched = map(requests_of, [sender, *workers])

    digest = add(sender, content)
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda worker: worker.storage.is_intact(digest), workers))

    assert sent.count("UploadPart") == 3
    assert sorted(made.count("GetObject") for made in fetched) == [0, 0, 3]
    assert workers[0].storage.blob(digest).read_bytes() == content


def test_every_write_has_the_checksum_that_object_lock_demands_and_no_newer_one(replica):
    store, writes = replica(), []

    def note(request, event_name, **_):
        if request.method == "PUT":
            body = request.body.read() if request.body else b""
            request.reset_stream()
            expected = base64.b64encode(hashlib.md5(body).digest())
            checksums = {
                name.lower(): value
                for name, value in request.headers.items()
                if "checksum" in name.lower() or "md5" in name.lower()
            }
            writes.append((event_name.split(".")[-1], checksums == {"content-md5": expected}))

    objects = store.storage._objects
    for client in objects._client, objects._patient:
        client.meta.events.register("before-send.s3", note)
    objects.put("empty", b"")
    objects.swap("swapped", b"1", None)
    add(store, b"small")
    add(store, random.Random(0).randbytes(s3.PART_BYTES + 1))

    assert set(writes) == {("PutObject", True), ("UploadPart", True)}


def test_a_damaged_copy_is_fetched_again_and_a_damaged_download_is_not_kept(replica):
    store, other = replica(), replica()
    digest = add(store, b"1")

    store.storage.blob(digest).write_bytes(b"2")
    assert store.storage.is_intact(digest)

    store.storage.replace(f"blobs/{digest}", b"2")
    assert not other.storage.is_intact(digest)
    assert not other.storage.blob(digest).exists()


def test_the_cache_drops_what_another_replica_has_collected(replica, bucket):
    store, other = replica(), replica()
    kept, gone = add(store, b"1"), add(store, b"2")
    store.catalog.add("m", Source(model=kept))
    eventually(lambda: other.collect(NOW) or bucket.keys("blobs") == [f"blobs/{kept}"])

    store.collect(LATER)
    assert store.storage.blob(gone).exists()

    store.collect(NOW)
    assert [store.storage.blob(each).exists() for each in (kept, gone)] == [True, False]


def test_a_survey_of_all_models_is_one_request(replica):
    store = replica()
    for name in "abc":
        store.catalog.add(name, Source(model=name))
    store.artifacts.refresh()
    store.catalog.live()
    made = requests_of(store)

    assert len(store.catalog.live()) == 3

    assert made == ["ListObjectsV2"]


def test_a_listing_goes_past_its_first_page(replica):
    storage = replica().storage
    storage._objects._client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2)
    )
    for name in "vwxyz":
        storage.create(f"a/{name}", b"")

    assert sorted(storage.listing("a")) == [f"a/{name}" for name in "vwxyz"]


@pytest.mark.slow
def test_a_lease_lasts_while_it_is_renewed_whatever_the_replicas_clocks_say(
    replica, bucket, monkeypatch
):
    store, other, real = replica(), replica(), time.time
    monkeypatch.setattr(leases, "LEASE_SECONDS", 2)
    monkeypatch.setattr(time, "time", lambda: real() + 600)
    held, rival = store.storage._lock("plan"), other.storage._lock("plan")
    assert held.acquire()

    until = time.monotonic() + 3.5
    while time.monotonic() < until:
        assert not rival.acquire()
        time.sleep(0.2)

    with held._mutex:  # Its holder stalls.
        eventually(rival.acquire, "the takeover")
    eventually(lambda: not held.is_fresh)
    held.release()
    assert len(bucket.keys("locks")) == 1
    rival.release()
    assert bucket.keys("locks") == []


def test_a_wait_that_is_cancelled_at_any_moment_leaves_no_lease(replica, bucket):
    storage = replica().storage

    async def hold():
        async with storage.hold("plan"):
            await asyncio.Event().wait()

    async def cancel(after):
        task = asyncio.create_task(hold())
        await asyncio.sleep(after)
        task.cancel()
        await asyncio.wait([task])

    for step in range(10):
        asyncio.run(cancel(step * 0.003))
        assert bucket.keys("locks") == []


def test_what_a_dead_replica_left_is_collected(replica, bucket, monkeypatch):
    store = replica()
    digest = add(store, b"1")
    eventually(lambda: not bucket.keys("pins"))
    store.storage.replace("pins/dead", f"dead\n{digest}".encode())
    store.storage.replace("locks/dead", b"dead")
    bucket.client.create_multipart_upload(**bucket.address(f"blobs/{digest}"))

    def unfinished():
        page = bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix=bucket.prefix)
        return page.get("Uploads", [])

    store.collect(NOW)
    assert (len(bucket.keys()), len(unfinished())) == (4, 1)

    monkeypatch.setattr(leases, "CLAIM_SECONDS", NOW)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1)
    eventually(lambda: store.collect(NOW) or bucket.keys() == ["format.json"])
    assert unfinished() == []


def test_a_collection_that_cannot_take_its_lease_removes_nothing(replica, bucket):
    store = replica()
    digest = add(store, b"1")
    eventually(lambda: not bucket.keys("pins"))

    with replica().storage.condemn(["blobs/another"]):
        store.collect(NOW)

    assert bucket.keys("blobs") == [f"blobs/{digest}"]


def test_in_an_outage_calls_fail_without_asking_and_copies_still_serve(
    replica, seaweed, monkeypatch
):
    config = s3._config
    monkeypatch.setattr(s3, "_config", lambda seconds, attempts: config(seconds / 2, 1))
    store = replica()
    digest = add(store, b"1")

    with seaweed.outage():
        with pytest.raises(StoreDown, match=r"s3://models/.* is unavailable: Read timeout"):
            store.storage.read("format.json")
        made = requests_of(store)
        for _ in range(20):
            with pytest.raises(StoreDown):
                store.storage.listing("models")
        assert len(made) <= 1
        assert store.storage.is_intact(digest)

    def is_back():
        with suppress(StoreDown):
            return store.storage.read("format.json")

    eventually(is_back)


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [("thesis.tex", b"", "is not a store"), ("format.json", b'{"format": 2}', "has format 2")],
)
def test_a_prefix_that_is_not_ours_is_refused_untouched(replica, bucket, key, content, message):
    bucket.client.put_object(**bucket.address(key), Body=content)

    with pytest.raises(CannotStart, match=message):
        replica()
    assert bucket.keys() == [key]


def test_wrong_settings_are_named(replica, opened, bucket, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(CannotStart, match=r"as the cache \(--cache\)"):
        replica(tmp_path / "file/cache")
    with pytest.raises(CannotStart, match="NoSuchBucket"):
        opened("s3://absent/prefix", tmp_path)
    for url in "gs://models/a", "s3://", "s3://models//a", "s3://models/../a", "s3://key:secret@b":
        with pytest.raises(CannotStart, match="Expected a folder or s3://BUCKET/PREFIX"):
            opened(url, tmp_path)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(CannotStart, match="ListObjectsV2 with SignatureDoesNotMatch"):
        replica()
    point_at(monkeypatch, f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(CannotStart, match="Could not connect"):
        replica()
    point_at(monkeypatch, "127.0.0.1")
    with pytest.raises(CannotStart, match="Invalid endpoint"):
        replica()


@pytest.mark.parametrize("honoured", ["If-Match", "If-None-Match"])
def test_a_server_that_ignores_a_condition_is_refused(opened, monkeypatch, tmp_path, honoured):
    class Careless(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", f'"{digest_of(body)}"')
            self.send_header("Last-Modified", self.date_time_string())
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.answer(200, b"<ListBucketResult/>" if "?" in self.path else b'{"format": 1}')

        def do_PUT(self):
            is_first = self.rfile.read(int(self.headers["Content-Length"])) == b"1"
            if honoured in self.headers and not is_first:
                self.answer(412, b"<Error><Code>PreconditionFailed</Code></Error>")
            else:
                self.answer(200)

        def do_DELETE(self):
            self.answer(204)

    with ThreadingHTTPServer(("127.0.0.1", 0), Careless) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        point_at(monkeypatch, f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(CannotStart, match="ignores conditional writes"):
            opened("s3://models/prefix", tmp_path)
        server.shutdown()


@pytest.mark.slow
def test_without_the_extra_the_command_says_what_to_install(monkeypatch):
    point_at(monkeypatch, f"http://127.0.0.1:{free_ports(1)[0]}")
    code = "import sys; sys.modules['boto3'] = None; from service.cli.main import main; main()"
    arguments = [sys.executable, "-c", code, "serve", "--port", "0", "--store", "s3://models/a"]

    result = subprocess.run(arguments, capture_output=True, text=True)

    assert 'pip install ".[s3]"' in result.stderr
    assert "Traceback" not in result.stderr
