"""Schemathesis on a running server, steered toward models that exist and bodies that fit."""

import base64
import json
from collections import Counter

import schemathesis
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from tests.cases.small import contradiction, scaler

MODEL = scaler().SerializeToString()
# Each model is named after its state.
STATES = "ready", "unloaded", "rejected"
_TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
_FILE = {"file:1/model.onnx": base64.b64encode(MODEL).decode()}


class Fuzzer:
    def __init__(self, server):
        self.server, self.versions = server, {}
        self.statuses = {}  # How often each operation gave each status.
        for name in STATES:
            self._restore(name)

    def operations(self):
        schema = schemathesis.openapi.from_dict(self.server.http.get("/openapi.json").json())
        return [result.ok() for result in schema.get_all_operations()]

    def run(self, operation, examples, number=0):
        modes = st.one_of(
            operation.as_strategy(generation_mode=mode) for mode in _modes_of(operation)
        )
        statuses = self.statuses.setdefault(operation.label, Counter())

        @seed(number)
        @settings(
            max_examples=examples,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(modes, st.sampled_from([*STATES, "ready", None]), st.integers(0, 3))
        def send(case, name, wildness):
            self._steer(case, name, wildness)
            response = case.call(base_url=self.server.url, proxies={"no_proxy": "127.0.0.1"})
            statuses[response.status_code] += 1
            try:
                _judge(case, response)
            finally:
                self._tidy(case, response)

        send()

    def _steer(self, case, name, wildness):
        """With a wildness of 0 the request is right, and with 3 all but its name is generated."""
        path = case.path_parameters
        if name and "name" in path:
            path["name"] = name
            if "version" in path and wildness < 3:
                path["version"] = str(self.versions[name])
        if wildness == 0:
            case.query, case.headers = {}, type(case.headers)()
        if wildness < 3:
            _fit_body(case, keep=wildness > 0)

    def _tidy(self, case, response):
        name = case.path_parameters.get("name")
        if name is None or case.method == "GET" or case.path.endswith("/infer"):
            return
        if name in STATES and response.status_code != 404:
            record = self.server.http.get(f"/api/v1/models/{name}").json()
            if [version["state"] for version in record.get("versions", [])] != [name]:
                self._restore(name)
            else:
                self.versions[name] = record["versions"][0]["version"]
        elif response.status_code < 300:
            for model in self.server.http.get("/api/v1/models").json()["models"]:
                if model["name"] not in STATES:
                    self.server.http.delete(f"/api/v1/models/{model['name']}")

    def _restore(self, name):
        self.server.http.delete(f"/api/v1/models/{name}")
        record = self.server.put(name, contradiction() if name == "rejected" else MODEL).json()
        self.versions[name] = record["version"]
        if name == "unloaded":
            self.server.http.post(f"/v2/repository/models/{name}/unload")


def _modes_of(operation):
    """Where any string will do for every parameter, there is nothing to violate."""
    modes = schemathesis.GenerationMode
    return [modes.POSITIVE, modes.NEGATIVE] if operation.body else [modes.POSITIVE]


def _fit_body(case, keep):
    """Put in what no generator would hit on, and perhaps keep what was generated around it."""
    rest = case.body if keep and isinstance(case.body, dict) else {}
    if case.path.endswith("/infer"):
        case.media_type, case.body = "application/json", rest | {"inputs": [_TENSOR]}
    elif case.path.endswith("/load"):
        case.media_type, case.body = "application/json", rest | {"parameters": _FILE}
    elif case.method == "PUT" or case.path.endswith("/check"):
        if rest and case.media_type == "multipart/form-data":
            case.body = rest | {"model": MODEL}
        else:
            case.media_type, case.body = "application/octet-stream", MODEL
    elif not keep and case.operation.body:
        case.media_type = "application/json"
        case.body = {"default_version": None} if case.method == "PATCH" else {}


def _judge(case, response):
    assert response.status_code < 500 or _is_deliberate(case, response), response.text
    if response.status_code >= 400:
        assert json.loads(response.text)["error"]


def _is_deliberate(case, response):
    """The protocol wants a 503 from a model that cannot answer, and for a timeout that passed."""
    if response.status_code != 503 or not case.path.startswith("/v2/models/"):
        return False
    name, error = case.path_parameters["name"], response.json()["error"]
    if name in ("unloaded", "rejected"):
        return f'of "{name}" is {name}' in error
    return "timeout" in error and "timeout" in str(case.body)
