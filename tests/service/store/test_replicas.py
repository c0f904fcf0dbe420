"""Three real servers on one bucket, under load. Two have one kind of GPU, the third another."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest

from tests.cases.small import scaler
from tests.doubles.control import H100, Double
from tests.servers import Server, eventually

pytestmark = [pytest.mark.rtx, pytest.mark.slow]
L4 = replace(H100, name="NVIDIA L4", capability=(8, 9))
ONES = {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1, 1]}]}


class Replica(Server):
    """From `load(name)` on, it is asked without pause. Version N of a model multiplies by N."""

    def __init__(self, folder, bucket, hardware):
        self.gpu = Double.create(folder / "gpu", hardware)
        # The double keeps the real half of each plan in a folder, which must travel with the plan.
        (folder / "gpu/plans").rmdir()
        (folder / "gpu/plans").symlink_to(folder.parent)
        flags = *bucket.flags(folder), "--backend", "tensorrt", "--collect-after", 2
        super().__init__(folder, *flags, env=self.gpu.environment() | bucket.env)
        self.answers, self.failures, self._done = [], [], threading.Event()

    def load(self, name):
        self._client = threading.Thread(target=self._ask, args=[name], daemon=True)
        self._client.start()

    def rest(self):
        self._done.set()
        self._client.join()

    def next_answer(self):
        count = len(self.answers) + 1  # One may be on its way already.
        eventually(lambda: self.failures or len(self.answers) > count)
        assert self.failures == []
        return self.answers[-1]

    def state(self, name, version=1):
        return self.record(name, version).get("state")

    def builds(self):
        return self.metric("tensorgate_plans_total", result="built") or 0

    def _ask(self, name):
        while not self._done.wait(0.05):
            try:
                response = self.http.post(f"/v2/models/{name}/infer", json=ONES)
                answer = response.raise_for_status().json()
                assert answer["outputs"][0]["data"] == [int(answer["model_version"])] * 2
                self.answers.append(int(answer["model_version"]))
            except (httpx.HTTPError, AssertionError) as error:
                self.failures.append(error)


class Cluster:
    def __init__(self, stack, folder, bucket):
        self._stack, self._folder, self.bucket = stack, folder, bucket
        self.replicas, self._count = [], 0

    def start(self, *kinds):
        new = []
        for hardware in kinds:
            self._count += 1
            new.append(Replica(self._folder / str(self._count), self.bucket, hardware))
            self._stack.callback(new[-1].process.kill)
        self.replicas += map(self._stack.enter_context, new)
        return new

    def await_state(self, state, name, version=1):
        eventually(lambda: all(each.state(name, version) == state for each in self.replicas), state)

    def builds(self):
        """How many plans the living replicas have built, for the H100 and for the L4."""
        return [
            sum(each.builds() for each in self.replicas if each.gpu.hardware.name == kind.name)
            for kind in (H100, L4)
        ]


@pytest.fixture(scope="module")
def running(seaweed, tmp_path_factory):
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path_factory.mktemp("replicas"), seaweed.bucket())
        cluster.start(H100, H100, L4)[0].deploy("m", scaler(1))
        cluster.await_state("ready", "m")
        for replica in cluster.replicas:
            replica.load("m")
        yield cluster
        for replica in cluster.replicas:
            replica.rest()


@pytest.fixture
def cluster(running):
    """Whatever a test does, no request fails, none goes back a version, and no error is logged."""
    yield running
    for replica in running.replicas:
        replica.next_answer()
        assert replica.answers == sorted(replica.answers)
        assert [entry for entry in replica.logs() if entry["level"] == "error"] == []
        assert replica.gpu.breaches() == []


def test_uploads_at_once_are_numbered_apart_listed_by_all_and_built_once_for_each_gpu(cluster):
    before = cluster.builds()

    def upload(replica, factor):
        response = replica.put("raced", scaler(factor), wait=False)
        assert response.status_code == 202, response.text
        return response.json()["version"]

    with ThreadPoolExecutor() as pool:
        numbers = list(pool.map(upload, cluster.replicas, [11, 12, 13]))

    assert sorted(numbers) == [1, 2, 3]
    for number, factor in zip(numbers, [11, 12, 13], strict=True):
        cluster.await_state("ready", "raced", number)
        for replica in cluster.replicas:
            answer = replica.http.post(f"/v2/models/raced/versions/{number}/infer", json=ONES)
            assert answer.json()["outputs"][0]["data"] == [factor, factor]
    assert cluster.builds() == [count + 3 for count in before]
    eventually(lambda: len(cluster.replicas[0].record("raced")["engines"]) == 2, "both plans")


def test_a_replica_takes_over_from_a_dead_builder_and_a_new_one_starts_warm(cluster):
    twins = [each for each in cluster.replicas if each.gpu.hardware.name == H100.name]
    (other,) = set(cluster.replicas) - set(twins)
    for each in twins:
        each.gpu.inject("build-stalls")
    other.deploy("m", scaler(2))
    (builder,) = eventually(lambda: [each for each in twins if each.state("m", 2) == "building"])
    (heir,) = set(twins) - {builder}
    eventually(lambda: heir.state("m", 2))
    assert [each.next_answer() for each in (builder, heir, other)] == [1, 1, 2]
    assert heir.state("m", 2) == "queued"
    built = heir.builds()

    builder.process.kill()
    builder.rest()
    cluster.replicas.remove(builder)
    heir.gpu.clear("build-stalls")

    eventually(lambda: heir.next_answer() == 2, "the takeover")
    assert heir.builds() == built + 1

    (fresh,) = cluster.start(H100)  # It returns at the first moment of readiness.
    fresh.load("m")
    assert {fresh.next_answer(), *fresh.answers} == {2}
    assert fresh.builds() == 0


def test_while_the_bucket_is_down_inference_goes_on_and_changes_get_a_503(cluster, seaweed):
    first, second, third = cluster.replicas

    with seaweed.outage(), ThreadPoolExecutor() as pool:
        upload = pool.submit(first.put, "late", scaler(21), wait=False)
        unload = pool.submit(second.http.post, "/v2/repository/models/m/unload")
        for refused in upload.result(), unload.result():
            assert refused.status_code == 503
            assert f"{cluster.bucket.url} is unavailable" in refused.json()["error"]
        for replica in cluster.replicas:
            replica.next_answer()
            assert replica.http.get("/v2/health/ready").is_success
            assert replica.http.get("/api/v1/models").is_success
        eventually(lambda: first.metric("tensorgate_store_reachable") == 0)

    eventually(lambda: third.put("late", scaler(21), wait=False).is_success, "the recovery")
    cluster.await_state("ready", "late")
    eventually(lambda: first.metric("tensorgate_store_reachable") == 1)
