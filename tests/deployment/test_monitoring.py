"""The dashboards and the alerts, against a real Prometheus that scrapes a real server."""

import json
import math
import re
import shutil

import httpx
import numpy as np
import pytest
import yaml

from monitoring import generate
from tests.buckets import free_ports
from tests.cases.graphs import proto
from tests.cases.small import determinant, scaler
from tests.deployment.clusters import running, wait_for
from tests.deployment.images import ROOT
from tests.deployment.manifests import output_of, resource
from tests.doubles.control import ORIN, Double
from tests.servers import PATIENCE, Server, eventually

MONITORING = ROOT / "monitoring"
BOARDS = {path.name: json.loads(path.read_text()) for path in MONITORING.glob("dashboards/*")}
PANELS = [panel for board in BOARDS.values() for panel in board["panels"] if "targets" in panel]
ALERTS = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
SELECTOR = re.compile(r"\b(?:tensorgate_\w+|process_\w+|up\b)(?:\{[^}]*})?")
CHOICES = {"job": "tensorgate", "instance": ".*", "model": ".*", "version": ".*"}


def with_prometheus(test):
    return pytest.mark.rtx(pytest.mark.slow(test))


def add_a_model_of_every_kind(server, gpu):
    convolution = proto(
        "(float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) { c = Conv(x, w) y = Relu(c) }",
        w=np.full((4, 4, 1, 1), 0.25, np.float32),
    )
    server.deploy("on-gpu", scaler(), dim="n:1:1:4096")
    server.deploy("cached", scaler(), dim="n:1:1:4096")
    server.deploy("on-dla", convolution, placement="dla-prefer", precision="fp16")
    server.deploy("on-cpu", scaler(3), target="cpu")
    server.deploy("fallen", determinant(), fallback="cpu")
    gpu.inject("build-out-of-memory", once=True)
    assert server.put("failed", scaler(4)).json()["state"] == "failed"


def send_traffic(server, gpu):
    """Two successes, a client's error, a server's error, and a request for no model."""

    def status(model, rows, width=2):
        x = {"name": "x", "datatype": "FP32", "shape": [rows, width], "data": [1] * rows * width}
        return server.http.post(f"/v2/models/{model}/infer", json={"inputs": [x]}).status_code

    statuses = [status("on-gpu", 1), status("on-cpu", 8), status("on-gpu", 1, 3), status("no", 1)]
    gpu.inject("out-of-memory", once=True)
    assert [*statuses, status("on-gpu", 4096)] == [200, 200, 400, 404, 503]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Our configuration, but for the server's address and quicker scrapes."""
    folder, (port,) = tmp_path_factory.mktemp("prometheus"), free_ports(1)
    output_of("prometheus", "--version")
    gpu = Double.create(folder / "gpu", ORIN)
    flags = {"config.file": "prometheus.yml", "web.listen-address": f"127.0.0.1:{port}"}
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False)
    with Server(folder, env=gpu.environment()) as server, http:
        config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
        (job,) = config["scrape_configs"]
        job["static_configs"] = [{"targets": [server.url.removeprefix("http://")]}]
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        shutil.copy(MONITORING / "alerts.yml", folder)
        with running("prometheus", flags, folder) as check:
            add_a_model_of_every_kind(server, gpu)
            wait_for(http, "/-/ready", check)
            for rounds in 1, 2:
                send_traffic(server, gpu)
                seen = f'tensorgate_requests_total{{code="503"}} == {rounds}'
                eventually(lambda seen=seen: ask(http, seen), "a scrape")
            # From here on a scrape that is late on a busy machine changes no answer.
            (sample,) = ask(http, f"timestamp({seen.split()[0]})")
            http.params = {"time": sample["value"][1]}
            yield http


def ask(prometheus, query, **choices):
    for name, value in (CHOICES | choices | {"__rate_interval": "10m"}).items():
        query = query.replace(f"${name}", value)
    answer = prometheus.get("/api/v1/query", params={"query": query}).json()
    assert answer["status"] == "success", (query, answer)
    return answer["data"]["result"]


def shown(prometheus, title, **choices):
    """Return the values of a panel, by model."""
    panel = next(panel for panel in PANELS if panel["title"] == title)
    series = ask(prometheus, panel["targets"][0]["expr"], **choices)
    return {each["metric"].get("model"): float(each["value"][1]) for each in series}


@with_prometheus
@pytest.mark.parametrize("panel", PANELS, ids=[panel["title"] for panel in PANELS])
def test_every_query_of_a_panel_returns_data_with_the_labels_of_its_legend(prometheus, panel):
    for target in panel["targets"]:
        series = ask(prometheus, target["expr"])
        labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))

        assert any(math.isfinite(float(each["value"][1])) for each in series), target["expr"]
        assert all(labels <= each["metric"].keys() for each in series), target["expr"]


@with_prometheus
def test_no_alert_and_no_part_of_a_query_names_a_series_that_does_not_exist(prometheus):
    queries = [each["expr"] for each in ALERTS + [t for panel in PANELS for t in panel["targets"]]]
    selectors = {selector for query in queries for selector in SELECTOR.findall(query)}

    assert all(SELECTOR.search(query) for query in queries)
    assert [selector for selector in selectors if not ask(prometheus, selector)] == []


@with_prometheus
def test_every_variable_has_values_to_offer(prometheus):
    for variable in (v for board in BOARDS.values() for v in board["templating"]["list"][1:]):
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()

        assert {label in each["metric"] for each in ask(prometheus, series)} == {True}


@with_prometheus
def test_the_first_screen_shows_where_each_model_runs(prometheus):
    title = "Where each version runs"
    panel = next(panel for panel in PANELS if panel["title"] == title)
    names = panel["fieldConfig"]["defaults"]["mappings"][0]["options"]

    places = {m: names[f"{value:g}"]["text"] for m, value in shown(prometheus, title).items()}

    assert places == {
        "on-gpu": "GPU",
        "cached": "GPU",
        "on-dla": "DLA",
        "on-cpu": "CPU",
        "fallen": "Fell back to CPU",
    }
    assert shown(prometheus, "Fell back to CPU") == {None: 1}
    assert shown(prometheus, "Fell back to CPU", model="on-cpu") == {None: 0}


@with_prometheus
def test_the_figures_follow_the_chosen_model(prometheus):
    assert shown(prometheus, "Server errors", model="on-gpu")[None] > 0
    assert shown(prometheus, "Server errors", model="on-cpu") == {None: 0}
    assert shown(prometheus, "Mean batch", model="on-cpu")[None] == pytest.approx(8, rel=0.3)


@with_prometheus
def test_prometheus_raises_the_alert_for_a_fall_back(prometheus):
    def raised():
        alerts = prometheus.get("/api/v1/alerts").json()["data"]["alerts"]
        return [a for a in alerts if a["labels"]["alertname"] == "TensorgateFellBackToCpu"]

    (alert,) = eventually(raised, "the alert")

    assert alert["annotations"]["summary"].startswith("fallen v1 runs on the CPU")


def test_promtool_passes_the_configuration_and_a_test_of_every_alert():
    cases = yaml.safe_load((MONITORING / "alerts.test.yml").read_text())["tests"]
    firing = {t["alertname"] for case in cases for t in case["alert_rule_test"] if t["exp_alerts"]}

    output_of("promtool", "check", "config", "monitoring/prometheus.yml")
    output_of("promtool", "test", "rules", "monitoring/alerts.test.yml")
    assert firing == {rule["alert"] for rule in ALERTS}


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generate.files().items() if path.read_text() != text]

    assert stale == [], "Run `python -m monitoring.generate`."


def test_kubernetes_gets_every_dashboard_and_every_alert():
    dashboards = resource("monitoring", "ConfigMap")["data"]

    assert {name: json.loads(text) for name, text in dashboards.items()} == BOARDS
    assert resource("monitoring", "PrometheusRule")["spec"]["groups"][0]["rules"] == ALERTS
