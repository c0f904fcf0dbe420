import json
from copy import deepcopy
from pathlib import Path

import pytest

from tests.deployment.clusters import api_server, complaints
from tests.deployment.images import IMAGE_USER
from tests.deployment.manifests import (
    OVERLAYS,
    inference_service,
    kserve_pod,
    kustomize,
    output_of,
    resource,
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as http:
        yield http


def template(overlay):
    return resource(f"overlays/{overlay}", "Deployment")["spec"]["template"]


def pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": deepcopy(spec)}


@pytest.mark.slow
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_api_server_takes_an_overlay_and_its_pod_as_restricted(cluster, overlay):
    for each in [*kustomize(f"overlays/{overlay}"), pod(template(overlay)["spec"])]:
        assert complaints(cluster, each) == []


@pytest.mark.slow
def test_the_api_server_takes_the_dashboards_and_the_pod_of_the_kserve_runtime(cluster):
    assert complaints(cluster, resource("monitoring", "ConfigMap")) == []
    assert complaints(cluster, pod(kserve_pod())) == []


@pytest.mark.slow
def test_the_api_server_would_refuse_a_misspelt_field_and_a_lax_pod(cluster):
    misspelt, lax = pod(template("cpu")["spec"]), pod(template("cpu")["spec"])
    misspelt["spec"]["enableServiceLink"] = False
    del lax["spec"]["containers"][0]["securityContext"]

    assert 'unknown field "spec.enableServiceLink"' in complaints(cluster, misspelt)[0]
    assert "violates PodSecurity" in complaints(cluster, lax)[0]


@pytest.mark.slow
def test_custom_resources_fit_their_makers_schemas():
    ours = [
        resource("monitoring", "ServiceMonitor"),
        resource("monitoring", "PrometheusRule"),
        resource("kserve", "ServingRuntime"),
        inference_service(),
        inference_service("-grpc"),
    ]
    misspelt = [each | {"spec": each["spec"] | {"typo": 1}} for each in ours]
    script = Path(__file__).with_name("custom_resources.py")

    faults = json.loads(output_of("kserve-python", "-I", script, input=json.dumps(ours + misspelt)))

    assert faults[: len(ours)] == [[]] * len(ours)
    assert all("spec.typo" in fault for (fault,) in faults[len(ours) :])


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_monitor_finds_the_service_and_the_service_finds_the_pods(overlay):
    monitor = resource("monitoring", "ServiceMonitor")["spec"]
    service, pods = resource(f"overlays/{overlay}", "Service"), template(overlay)
    ports, (container,) = service["spec"]["ports"], pods["spec"]["containers"]

    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "tensorgate"
    assert monitor["endpoints"][0]["port"] == ports[0]["name"]
    assert service["spec"]["selector"].items() <= pods["metadata"]["labels"].items()
    assert [port["targetPort"] for port in ports] == [port["name"] for port in container["ports"]]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_a_pod_is_the_images_user_and_refuses_a_build_before_it_runs_out_of_memory(overlay):
    spec = template(overlay)["spec"]
    (container,) = spec["containers"]
    env = {each["name"]: each.get("value") for each in container["env"]}
    limit_mib = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 1024

    assert spec["securityContext"]["runAsUser"] == spec["securityContext"]["fsGroup"] == IMAGE_USER
    assert container["securityContext"]["readOnlyRootFilesystem"] is True
    assert int(env["TENSORGATE_BUILD_MEMORY"]) <= limit_mib * 3 / 4


@pytest.mark.parametrize("overlay", ["s3", "s3-gpu"])
def test_replicas_are_left_to_the_autoscaler_and_guarded_by_the_budget(overlay):
    deployment, scaler, budget = (
        resource(f"overlays/{overlay}", kind)
        for kind in ("Deployment", "HorizontalPodAutoscaler", "PodDisruptionBudget")
    )

    assert "replicas" not in deployment["spec"]
    assert scaler["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert budget["spec"]["selector"] == deployment["spec"]["selector"]


@pytest.mark.parametrize("suffix", ["", "-grpc"])
def test_each_example_asks_for_what_the_kserve_runtime_offers(suffix):
    runtime, model = (
        resource("kserve", "ServingRuntime"),
        inference_service(suffix)["spec"]["predictor"]["model"],
    )

    assert model["runtime"] == runtime["metadata"]["name"]
    assert model["protocolVersion"] in runtime["spec"]["protocolVersions"]
    assert model["modelFormat"]["name"] == runtime["spec"]["supportedModelFormats"][0]["name"]
