"""`kill -9` at seeded moments. TENSORGATE_TEST_KILLS=50 tries more of them than the default."""

import json
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import psutil
import pytest

from service.store.catalog import Source
from tests.cases.graphs import proto
from tests.servers import Server, eventually, is_gone
from tests.service.store.blobs import digest_of

KILLS = int(os.environ.get("TENSORGATE_TEST_KILLS", 3))
# About how many changes to the store's files can be seen in each, with its collection for a delete.
CHANGES = {"upload": 8, "build": 16, "delete": 4}
MODEL = "/api/v1/models/m"


class User:
    """Adds a version and deletes an old one, and remembers what the server has promised."""

    def __init__(self):
        self.factors, self.kept, self.deleted, self.activity = {}, set(), set(), None

    def work(self, server):
        factor = len(self.factors) + 1
        text = "(float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }"
        content = proto(text, w=np.eye(256, dtype=np.float32) * factor).SerializeToString()
        self.factors[digest_of(content)] = factor
        with suppress(httpx.TransportError):
            self.activity = "upload"
            number = server.put("m", content, wait=False).raise_for_status().json()["version"]
            assert number not in self.kept | self.deleted
            self.kept.add(number)
            self.activity = "build"
            server.http.get(f"{MODEL}/versions/{number}/events")
            self.activity = "delete"
            for old in sorted(self.kept - {number}):
                self.kept.remove(old)  # Until the answer, either outcome is right.
                server.http.delete(f"{MODEL}/versions/{old}").raise_for_status()
                self.deleted.add(old)
            eventually(lambda: server.process.poll() is not None or not strays(server.store))

    def audit(self, server):
        listed = {v["version"]: v for v in server.http.get(MODEL).json().get("versions", [])}
        assert self.kept <= listed.keys()
        assert not self.deleted & listed.keys()
        for number, record in listed.items():
            server.http.get(f"{MODEL}/versions/{number}/events")
            answer = server.infer("m", {"x": np.ones((1, 256), np.float32)}, version=str(number))
            np.testing.assert_array_equal(answer["y"], self.factors[record["sha256"]])
            assert server.http.get(f"{MODEL}/versions/{number}/plan").is_success
        self.kept, self.activity = set(listed), None


def files(store):
    return {
        os.path.relpath(f"{folder}/{name}", store)
        for folder, folders, names in os.walk(store)
        for name in (*folders, *names)
    }


def strays(store):
    """What neither a live version nor the one running server accounts for."""
    found, named = files(store), ""
    for path in store.glob("models/*/*.json"):
        if not path.with_suffix(".deleted").exists():
            key = Source(**json.loads(path.read_text())["source"]).key
            records = [path, *store.glob(f"outcomes/{key}/*")]
            named += key + "".join(record.read_text() for record in records)

    def is_stray(name):
        kind, _, rest = name.partition("/")
        if kind in ("blobs", "outcomes", "plans"):
            return re.split("[/.]", rest)[0] not in named
        if kind in ("locks", "tmp", "witnesses"):
            # In tmp/: the server's folder, its lock, and its claim on its own outcomes.
            allowed = {"locks": 3, "tmp": 3, "witnesses": 1}[kind]
            return sum(other.startswith(f"{kind}/") for other in found) > allowed
        return not re.fullmatch(
            r"format.json|last-change|timings(/\w+)?|models(/m(/\d+\.\w+)?)?", name
        )

    return sorted(filter(is_stray, found))


def kill_during(server, user, activity, changes):
    """Counting changes, not seconds, finds the same moments on a slow machine as on a fast one."""
    with ThreadPoolExecutor() as pool:
        work, seen = pool.submit(user.work, server), None
        order = [None, *CHANGES]
        while changes and not work.done():
            time.sleep(0.0005)
            if order.index(user.activity) >= order.index(activity):
                earlier, seen = seen, files(server.store)
                changes -= earlier not in (None, seen)
        process = psutil.Process(server.process.pid)
        process.suspend()  # So that it starts nothing after its descendants are listed.
        descendants, struck = process.children(recursive=True), user.activity
        process.kill()
        work.result()
    eventually(lambda: all(map(is_gone, descendants)), "the end of every child")
    return struck


@pytest.mark.slow
@pytest.mark.rtx
def test_a_kill_loses_no_acknowledged_version_and_leaves_nothing_behind(tmp_path):
    temporary, user, seeded = tmp_path / "temporary", User(), random.Random(7)
    temporary.mkdir()

    for moment in range(KILLS + 1):
        with Server(tmp_path, "--collect-after", 1, env={"TMPDIR": str(temporary)}) as server:
            user.audit(server)
            eventually(lambda: not strays(server.store), "a clean store")
            assert [entry for entry in server.logs() if entry["level"] == "error"] == []
            if moment < KILLS:
                activity = list(CHANGES)[moment % len(CHANGES)]
                changes = seeded.randint(1, CHANGES[activity])
                struck = kill_during(server, user, activity, changes)
                print(f"killed in {struck}, aiming at change {changes} of the {activity}")

    assert user.kept
    assert list(temporary.iterdir()) == []
