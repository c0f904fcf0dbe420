import json
import os
import pty
import socket
import subprocess
import sys
from typing import Literal

import click
import pytest

from service.cli import declared
from service.cli.main import serve
from service.errors import CannotStart
from service.settings import MachineSettings, Settings
from tests.cases.graphs import proto
from tests.cases.small import contradiction, dense, determinant, scaler, with_external_data
from tests.engines.sandbox.laborious import laborious
from tests.servers import PATIENCE, TENSORGATE, Server, eventually, tensorgate, workers_of
from tests.service.cli.running import invoke


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves a model as m.onnx, in the folder where commands run."""
    monkeypatch.chdir(tmp_path)

    def save(model):
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "m.onnx"

    return save


def settings_of(*flags):
    return Settings.from_flags(serve.make_context("serve", list(flags)).params)


def imported_by(*arguments):
    result = tensorgate(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    return {line.rsplit("|", 1)[-1].strip() for line in result.stderr.splitlines()}


def test_check_says_yes_with_the_ranges_that_it_would_build(saved):
    result = tensorgate("check", saved(scaler()), "--target", "orin-10", "--dim", "n:1:2:4")

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("m.onnx: supported by TensorRT 10.3 on Jetson Orin\n")
    assert "x  FP32  [n, 2]  1x2 to 4x2, usually 2x2" in result.stdout


def test_check_puts_blockers_first_and_groups_repeats(saved):
    nodes = " ".join(f"[det{i}] d{i} = Det(x)" for i in range(5))
    model = proto(f"(float[n, 2, 2] x) => (float[n] y) {{ {nodes} y = Sum(d0, d1, d2, d3, d4) }}")
    model.graph.node[0].name = "\x1b[2Jdet\n"

    result = invoke("check", saved(model), "--target", "tensorrt-11")

    assert result.exit_code == 1
    assert result.stdout.splitlines()[:4] == [
        "m.onnx: unsupported by TensorRT 11, 5 blockers",
        "",
        "Blockers",
        '  Det "\\u001b[2Jdet\\n", "det1", "det2" and 2 more [unsupported-op]',
    ]
    assert result.stdout.count("unsupported-op") == 1
    assert "Fix: " in result.stdout


def test_check_prints_the_report_as_json(saved):
    result = invoke("check", saved(contradiction()), "--json")

    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (1, "invalid")


def test_check_finds_external_data_beside_the_model(saved, tmp_path):
    model, data = with_external_data()
    missing = invoke("check", saved(model))
    (tmp_path / "weights.bin").write_bytes(data)

    assert missing.exit_code == 2
    assert '"weights.bin", which is not beside it' in missing.stderr
    assert invoke("check", "m.onnx").exit_code == 0


@pytest.mark.parametrize("command", ["check", "verify"])
def test_a_model_is_held_to_the_limit_on_nodes(saved, command):
    result = invoke(command, saved(laborious(links=3)), "--max-nodes", 2)

    assert result.exit_code == 2
    assert "--max-nodes" in result.stderr


def test_a_plan_never_overwrites_the_models_data(saved, tmp_path):
    model, data = with_external_data()
    (tmp_path / "weights.bin").write_bytes(data)

    result = invoke("build", saved(model), "-o", "weights.bin")

    assert (result.exit_code, (tmp_path / "weights.bin").read_bytes()) == (2, data)


@pytest.mark.slow
def test_a_command_that_is_ended_leaves_no_temporary_files(saved, tmp_path):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([TENSORGATE, "verify", saved(laborious())], env=env) as process:
        eventually(lambda: workers_of(process))[0].suspend()
        process.terminate()

    assert (process.returncode, list(temporary.iterdir())) == (143, [])


def test_each_command_imports_only_what_it_needs(saved):
    checking = imported_by("check", saved(scaler()))

    assert "onnx_ir" in checking
    assert checking.isdisjoint({"tensorrt", "tensorrt_rtx", "onnxruntime", "fastapi", "sympy"})
    assert checking.isdisjoint({"httpx", "tqdm", "pydantic_settings"})
    assert imported_by("--help").isdisjoint({"numpy", "pydantic", "httpx", "tqdm", "asyncio"})


def test_check_writes_a_page_whatever_the_verdict(saved, tmp_path):
    result = invoke("check", saved(determinant()), "--html", "r.html", "--json")

    page = (tmp_path / "r.html").read_text()
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (1, "unsupported")
    assert page.lower().startswith("<!doctype html>")
    assert "m.onnx" in page
    assert json.loads(result.stdout)["findings"][0]["message"] in page


def test_telemetry_is_off_before_onnxruntime_is_imported():
    script = """if True:
        import os, sys
        def watch(event, arguments):
            if event == "import" and arguments[0] == "onnxruntime":
                print(os.environ["ORT_DISABLE_TELEMETRY"])
        sys.addaudithook(watch)
        import engines.backends.onnxruntime.engine
    """
    env = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}

    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"1\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "absent.onnx"], "does not exist"),
        (["check", __file__], "Expected an ONNX model"),
        (["check", "m.onnx", "--dim", "n"], "expected NAME:MIN:OPT:MAX"),
        (["check", "m.onnx", "--dim", "batch:2"], '"batch"'),
        (["check", "m.onnx", "--profiles", "{"], "must be JSON"),
        (["check", "m.onnx", "--html", "m.onnx"], "would overwrite the model"),
        (["build", "m.onnx", "-o", "m.onnx"], "would overwrite the model"),
        (["build", "m.onnx", "-o", "absent/m.plan"], 'no folder "absent"'),
        (["verify", __file__], "Expected an ONNX model"),
        (["verify", "m.onnx", "--target", "orin-11"], "but the target is orin-11"),
    ],
)
def test_a_wrong_call_exits_2_with_one_sentence(saved, arguments, message):
    saved(scaler())

    result = invoke(*arguments)

    assert result.exit_code == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--backend", "tensorrt"], "needs a usable GPU"),
        (["--host", "0.0.0.0"], "--allow-anonymous"),
        (["--store", "."], "is not a store"),
        (["--store", "m.onnx"], "Cannot use"),
    ],
)
def test_a_server_that_cannot_start_exits_2_with_one_sentence(saved, flags, message):
    saved(scaler())

    result = tensorgate("serve", "--port", 0, *flags, env={"CUDA_VISIBLE_DEVICES": ""})

    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = tensorgate("serve", env={"TENSORGATE_PORT": str(port)}, cwd=tmp_path)

    assert result.returncode == 2
    assert f"Cannot listen on 127.0.0.1:{port}: Address already in use." in result.stderr


def test_the_address_that_kubernetes_puts_in_the_ports_variable_is_ignored(monkeypatch):
    monkeypatch.setenv("TENSORGATE_PORT", "tcp://tensorgate:80")

    assert settings_of().port == 8000


def test_a_flag_wins_over_its_variable_and_an_empty_variable_is_none(monkeypatch):
    variables = {"MAX_REQUEST": "3", "MAX_UPLOAD": "5", "CONTEXTS": "7", "EXAMPLE": "1", "GPU": ""}
    variables |= {"WORKERS": "none", "MAX_NODES": "9", "INFER_KEY": " secret\n", "LIMITS": "{"}
    for name, value in variables.items():
        monkeypatch.setenv(f"TENSORGATE_{name}", value)

    settings = settings_of("--max-upload", "6", "--workers", "1", "--cuda-graphs")

    assert (settings.limits.request_bytes, settings.max_upload_bytes) == (3 << 20, 6 << 20)
    assert (settings.limits.output_bytes, settings.max_nodes, settings.workers) == (1 << 30, 9, 1)
    assert (settings.machine.contexts, settings.machine.gpu) == (7, None)
    assert (settings.example, settings.machine.cuda_graphs) == (True, True)
    assert settings.infer_key == "secret"
    assert "secret" not in repr(settings)


def test_a_variable_is_in_capitals_and_a_switch_may_have_spaces(monkeypatch):
    monkeypatch.setenv("tensorgate_workers", "x")
    monkeypatch.setenv("TENSORGATE_port", "x")
    monkeypatch.setenv("TENSORGATE_CUDA_GRAPHS", " 1 ")

    settings = settings_of()

    assert (settings.workers, settings.port, settings.machine.cuda_graphs) == (1, 8000, True)


def test_an_empty_name_is_no_repository():
    with pytest.raises(CannotStart, match='"" for --model-repository: It does not exist'):
        settings_of("--model-repository", "")


def test_a_gpu_that_is_not_there_is_refused_on_the_cpu_backend_too():
    with pytest.raises(CannotStart, match="--gpu 99 needs a usable GPU"):
        settings_of("--backend", "onnxruntime", "--gpu", "99").machine.find_host()


def test_a_bad_backend_gets_the_choices():
    result = invoke("serve", env={"TENSORGATE_BACKEND": "tpu"})

    assert "auto, tensorrt, cuda, onnxruntime" in result.stderr


def test_a_new_list_or_optional_choice_needs_only_its_declaration(monkeypatch):
    class More(MachineSettings):
        origins: list[str] = []
        sizes: list[int] = []
        mode: Literal["a", "b"] | None = None

    command = click.Command("more", params=list(declared.settings(More)))
    monkeypatch.setenv("TENSORGATE_ORIGINS", "one two")

    flags = command.make_context("more", ["--sizes", "1", "--sizes", "2", "--mode", "b"]).params
    more = More.from_flags(flags)

    assert (more.origins, more.sizes, more.mode) == (["one", "two"], [1, 2], "b")
    assert command.params[-1].type.choices == ("a", "b")


@pytest.mark.parametrize(
    ("name", "value"),
    [("MAX_QUEUE", "0"), ("BACKEND", "tpu"), ("EXAMPLE", "maybe"), ("MODEL_REPOSITORY", "absent")],
)
def test_a_bad_variable_is_named(name, value):
    result = invoke("serve", env={f"TENSORGATE_{name}": value})

    assert result.exit_code == 2
    assert f'Invalid value "{value}" for TENSORGATE_{name}: ' in result.stderr


@pytest.mark.rtx
@pytest.mark.slow
def test_build_writes_a_real_plan_and_draws_progress_on_a_terminal(saved, tmp_path):
    screen, terminal = pty.openpty()
    command = [TENSORGATE, "build", saved(dense()[0]), "-o", tmp_path / "m.plan", "--json"]

    output = subprocess.check_output(
        command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, timeout=PATIENCE
    )

    plan = (tmp_path / "m.plan").read_bytes()
    assert plan.startswith(b"vtrt")
    assert json.loads(output)["engine"]["bytes"] == len(plan)
    assert b"Building    0% |" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


@pytest.mark.rtx
def test_a_refused_build_leaves_the_earlier_plan(saved, tmp_path):
    (tmp_path / "m.plan").write_bytes(b"earlier")

    result = invoke("build", saved(determinant()), "-o", tmp_path / "m.plan")

    assert (result.exit_code, result.stderr) == (1, "")
    assert 'Det "det"' in result.stdout
    assert (tmp_path / "m.plan").read_bytes() == b"earlier"


@pytest.mark.slow
def test_verify_traces_each_node_and_exits_with_its_verdict(saved):
    path = saved(dense()[0])

    passed = invoke("verify", path, "--trace")
    failed = invoke("verify", path, "--precision", "fp16", "--rtol", 1e-5, "--atol", 1e-5, "--json")

    assert passed.exit_code == 0
    assert "m.onnx on onnxruntime: passed" in passed.stdout
    assert "MatMul_0  MatMul  FP32[" in passed.stdout
    assert failed.exit_code == 1
    assert json.loads(failed.stdout)["rounding"]["passed"] is False


@pytest.mark.slow
def test_the_example_prints_a_request_that_works_as_pasted(tmp_path):
    with Server(tmp_path, "--example") as server:
        lines = iter(server.process.stdout.readline, "")
        command = next(line for line in lines if line.startswith("curl")) + next(lines)
        answer = subprocess.check_output(command, shell=True, env=os.environ | {"no_proxy": "*"})

    scores = json.loads(answer)["outputs"][0]["data"]
    assert scores[0] > 0.95 > sum(scores[1:])
