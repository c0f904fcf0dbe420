"""The `cpu` image, built by its own steps, serves however our files start it."""

import stat
from dataclasses import replace

import onnx
import pytest

from tests.cases.small import scaler
from tests.deployment import manifests
from tests.deployment.containers import Container
from tests.deployment.images import Builder, Config, reachable_folder, unpinned
from tests.deployment.manifests import KEYS, Launch
from tests.servers import eventually

pytestmark = [pytest.mark.image, pytest.mark.download, pytest.mark.slow]
ADMIN_KEY, INFER_KEY = KEYS["tensorgate-keys"].values()


@pytest.fixture(scope="module")
def image():
    with reachable_folder() as folder:
        yield Builder(folder).build("cpu")


def test_the_image_serves_with_its_own_command_and_tells_its_health(image, volumes):
    config, env = Config.of("cpu"), {"TENSORGATE_ADMIN_KEY": ADMIN_KEY}
    launch = Launch("cpu", int(config.expose.split()[0]), ["/tmp", config.volume], env=env)

    with Container(image, launch, volumes) as container:
        assert container.put("m", scaler()).status_code == 401
        container.use_key(ADMIN_KEY)
        container.deploy("m", scaler())

        assert container.answer("m") == [2, 4]
        assert container.http.get("/").is_success
        assert not container.runs_as_root()
        assert container.passes_health_check()
    assert not container.passes_health_check()


def test_every_package_in_the_image_is_pinned(image):
    assert unpinned(image) == set()


def test_compose_serves_the_example_and_keeps_a_random_key_and_the_models(image, volumes):
    launch = manifests.launch_of_compose("cpu")

    with Container(image, launch, volumes) as container:
        file = container.data / "admin-key"
        key = file.read_text().strip()
        assert (len(key), stat.S_IMODE(file.stat().st_mode)) == (64, 0o600)
        assert container.http.get("/v2/models/example/ready").is_success
        assert container.put("m", scaler()).status_code == 401
        container.use_key(key)
        container.deploy("m", scaler())
    with Container(image, launch, volumes) as container:
        container.use_key(key)
        assert container.record("m")["state"] == "ready"
        assert container.answer("m") == [2, 4]


def test_the_cpu_overlay_serves_with_the_keys_of_its_secret(image, volumes):
    with Container(image, manifests.launch_of_overlay("cpu"), volumes) as pod:
        assert pod.probe_statuses() == {200}
        pod.use_key(ADMIN_KEY)
        pod.deploy("m", scaler())
        pod.use_key("a guess")
        assert pod.http.get("/v2/models/m").status_code == 401
        pod.use_key(INFER_KEY)
        assert pod.answer("m") == [2, 4]


def test_pods_of_the_s3_overlays_share_their_models(image, volumes, bucket):
    secrets = manifests.with_bucket(bucket)
    launch, for_gpu = (manifests.launch_of_overlay(name, secrets) for name in ("s3", "s3-gpu"))
    assert for_gpu.target == "gpu"

    with (
        Container(image, launch, volumes / "first") as first,
        Container(image, replace(for_gpu, target="cpu"), volumes / "second") as second,
    ):
        first.use_key(ADMIN_KEY)
        first.deploy("m", scaler())
        second.use_key(INFER_KEY)
        eventually(lambda: second.http.get("/v2/models/m/ready").is_success)

        assert second.answer("m") == [2, 4]
        assert second.probe_statuses() == {200}


def test_the_kserve_runtime_serves_a_lone_file_under_the_services_name(image, volumes):
    models = volumes / "mnt/models"
    models.mkdir(parents=True)
    onnx.save(scaler(), models / "model.onnx")
    models.chmod(0o555)
    secrets = {"tensorgate-keys": {"admin": ADMIN_KEY}}

    with Container(image, manifests.launch_of_pod(manifests.kserve_pod(), secrets), volumes) as pod:
        assert pod.probe_statuses() == {200}
        assert pod.answer("classifier") == [2, 4]
