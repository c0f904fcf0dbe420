from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from tests.deployment.images import IMAGE_USER, ROOT, Config
from tests.deployment.manifests import COMPOSE_FILES, compose, output_of


def read(path):
    return yaml.safe_load(path.read_text())


def mounted(service, path):
    """Return the file of ours that a container sees at a path."""
    (mount,) = [each for each in service["volumes"] if Path(path).is_relative_to(each["target"])]
    return Path(mount["source"]) / Path(path).relative_to(mount["target"])


def test_hadolint_has_nothing_to_say():
    assert output_of("hadolint", "Dockerfile") == ""


@pytest.mark.parametrize("target", ["gpu", "jetson"])
def test_the_images_start_alike_but_for_insisting_on_a_gpu(target):
    cpu, other = Config.of("cpu"), Config.of(target)

    assert replace(other, env={}) == replace(cpu, env={})
    assert other.env.items() >= (cpu.env | {"TENSORGATE_BACKEND": "tensorrt"}).items()
    assert other.user == f"{IMAGE_USER}:{IMAGE_USER}"


def test_the_gpu_image_looks_for_the_driver_where_gke_puts_it():
    assert "/usr/local/nvidia/lib64" in Config.of("gpu").env["LD_LIBRARY_PATH"].split(":")


@pytest.mark.parametrize("flavour", COMPOSE_FILES)
def test_compose_publishes_on_loopback_alone_and_holds_no_secret(flavour):
    services = compose(flavour)["services"]
    env = {k: v for each in services.values() for k, v in each.get("environment", {}).items()}

    assert {port["host_ip"] for s in services.values() for port in s["ports"]} == {"127.0.0.1"}
    assert {value for name, value in env.items() if name.endswith(("KEY", "PASSWORD"))} == {""}
    assert env["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert services["tensorgate"]["image"] == f"tensorgate:{flavour}"
    assert services["tensorgate"]["read_only"] is True


def test_compose_wires_grafana_to_prometheus_and_prometheus_to_the_server():
    services = compose("cpu")["services"]
    address = {name: f"{name}:{each['ports'][0]['target']}" for name, each in services.items()}
    prometheus, grafana = services["prometheus"], services["grafana"]
    config = read(mounted(prometheus, "/etc/prometheus/prometheus.yml"))
    (sources,) = mounted(grafana, "/etc/grafana/provisioning/datasources").iterdir()
    (providers,) = mounted(grafana, "/etc/grafana/provisioning/dashboards").iterdir()
    (source,), (provider,) = read(sources)["datasources"], read(providers)["providers"]
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]

    assert config["scrape_configs"][0]["static_configs"] == [{"targets": [address["tensorgate"]]}]
    assert mounted(prometheus, f"/etc/prometheus/{config['rule_files'][0]}").is_file()
    assert source["url"] == f"http://{address['prometheus']}"
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    assert mounted(grafana, provider["options"]["path"]) == ROOT / "monitoring/dashboards"
    assert mounted(grafana, home).is_file()
