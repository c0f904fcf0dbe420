"""What Compose and Kustomize make of our files, and the container that each would start."""

import json
import subprocess
from dataclasses import dataclass, field
from functools import cache

import yaml

from tests.deployment.images import ROOT
from tests.programs import require

OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())
COMPOSE_FILES = {
    "cpu": ["docker-compose.yml"],
    "gpu": ["docker-compose.yml", "docker-compose.gpu.yml"],
    "jetson": ["docker-compose.yml", "docker-compose.jetson.yml"],
}
KEYS = {"tensorgate-keys": {"admin": "the-admin-key", "infer": "the-inference-key"}}
# What Kubernetes sets for a Service named tensorgate. Nothing connects to it.
SERVICE_LINK = {"TENSORGATE_PORT": "tcp://127.0.0.1:8000"}


@dataclass
class Launch:
    """How a container is started. What is None comes from the image."""

    target: str
    port: int
    writable: list
    entrypoint: list | None = None
    args: list | None = None
    env: dict = field(default_factory=dict)
    probes: list = field(default_factory=list)
    grpc_port: int | None = None


def output_of(program, *arguments, **options):
    command = [require(program), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compose(flavour, **env):
    files = [f"--file={name}" for name in COMPOSE_FILES[flavour]]
    flags = *files, "--env-file=/dev/null", "config", "--format=json"
    return json.loads(output_of("docker-compose", *flags, env={"RENDER_GID": "104"} | env))


@cache
def kustomize(folder):
    return list(yaml.safe_load_all(output_of("kustomize", "build", f"k8s/{folder}")))


def resource(folder, kind):
    (found,) = [each for each in kustomize(folder) if each["kind"] == kind]
    return found


def inference_service(suffix=""):
    return yaml.safe_load((ROOT / f"k8s/kserve/inference-service{suffix}.yaml").read_text())


def kserve_pod():
    """The pod that KServe makes of the runtime and both examples, but for the model's download."""
    text = json.dumps(resource("kserve", "ServingRuntime")["spec"])
    spec = json.loads(text.replace("{{.Name}}", inference_service()["metadata"]["name"]))
    for_grpc = inference_service("-grpc")["spec"]["predictor"]["model"]["ports"]
    spec["containers"][0]["ports"] = [{"containerPort": 8080}, *for_grpc]  # KServe's default.
    return {"containers": spec["containers"], "volumes": spec["volumes"]}


def launch_of_compose(flavour, **env):
    service = compose(flavour, **env)["services"]["tensorgate"]
    return Launch(
        target=service["build"]["target"],
        port=service["ports"][0]["target"],
        grpc_port=service["ports"][1]["target"],
        writable=[*service["tmpfs"], *(volume["target"] for volume in service["volumes"])],
        entrypoint=[word.replace("$$", "$") for word in service["entrypoint"]],
        args=service["command"],
        env=service["environment"],
    )


def launch_of_overlay(name, secrets=KEYS):
    return launch_of_pod(
        resource(f"overlays/{name}", "Deployment")["spec"]["template"]["spec"], secrets
    )


def launch_of_pod(pod, secrets=KEYS):
    (container,) = pod["containers"]
    port, for_grpc = container["ports"]
    probes = [probe["httpGet"] for key, probe in container.items() if key.endswith("Probe")]
    assert {probe["port"] for probe in probes} <= {port.get("name"), port["containerPort"]}
    links = SERVICE_LINK if pod.get("enableServiceLinks", True) else {}
    return Launch(
        target=container["image"].removeprefix("tensorgate:"),
        port=port["containerPort"],
        grpc_port=for_grpc["containerPort"],
        writable=[mount["mountPath"] for mount in container["volumeMounts"]],
        entrypoint=container.get("command"),
        args=container.get("args"),
        env=links | _variables(container, secrets),
        probes=[probe["path"] for probe in probes],
    )


def _variables(container, secrets):
    env = {}
    for source in container.get("envFrom", []):
        env |= secrets[source["secretRef"]["name"]]
    for variable in container["env"]:
        if "value" in variable:
            env[variable["name"]] = variable["value"]
            continue
        reference = variable["valueFrom"]["secretKeyRef"]
        secret = secrets[reference["name"]]
        if reference["key"] in secret or not reference.get("optional"):
            env[variable["name"]] = secret[reference["key"]]
    return env


def with_bucket(bucket):
    return KEYS | {"tensorgate-bucket": {"TENSORGATE_STORE": bucket.url, **bucket.env}}
