"""Type-checks the backend against stubs that are made from the real bindings of each release.

So every class, method, enum member, property and argument that the source uses is checked, with no
list to keep. Mainline's bindings import without a GPU or TensorRT itself once a library of empty
functions stands in for it.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from engines.backends.releases import MAINLINE, RTX, Release, packaged_version

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[4]
BACKEND = ROOT / "engines/backends/tensorrt"
CACHE = ROOT / ".cache/tensorrt-bindings" / sys.implementation.cache_tag
# JetPack 6 has CUDA 12. The others are checked with the cuda-bindings that are installed.
PACKAGES = {
    "10.3.0": ["tensorrt-cu12-bindings==10.3.0", "cuda-bindings==12.9.*"],
    "10.16.1.11": ["tensorrt-cu13-bindings==10.16.1.11"],
    "11.0.0.114": ["tensorrt-cu13-bindings==11.0.0.114"],
    "11.4.0.106": ["tensorrt-cu13-bindings==11.4.0.106"],
}
_NEEDED_SYMBOL = re.compile(
    r"\b(\w+_INTERNAL|\w*PluginRegistry|\w*ParserVersion|initLibNv\w+)$", re.M
)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def output(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def fetch(version, scratch):
    folder = CACHE / version
    if folder.exists():
        return folder
    if not (shutil.which("cc") and shutil.which("nm")):
        pytest.skip("the stand-in library needs a C compiler and nm")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"]
    result = run(*pip, "--retries=0", "--target", scratch, *PACKAGES[version])
    if result.returncode:
        pytest.skip(f"the bindings cannot be downloaded: {result.stderr.splitlines()[-1]}")
    symbols = _NEEDED_SYMBOL.findall(output("nm", "-Du", scratch / "tensorrt_bindings/tensorrt.so"))
    source = "".join(f"void *{name}(void) {{ return 0; }}\n" for name in symbols)
    for name in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        library = scratch / f"lib{name}.so.{version.partition('.')[0]}"
        output("cc", "-shared", "-fPIC", "-xc", "-", "-o", library, input=source)
    CACHE.mkdir(parents=True, exist_ok=True)
    return shutil.move(scratch, folder.with_name(f"{version}.part")).rename(folder)


def make_stubs(module, folder, bindings=""):
    paths = {"PYTHONPATH": str(bindings), "LD_LIBRARY_PATH": str(bindings)} if bindings else {}
    script = Path(__file__).with_name("stubs.py")
    output(sys.executable, script, module, folder, env=os.environ | paths)
    return folder


def misuses(stubs, source=BACKEND):
    """What mypy finds, as (file, line, message)."""
    result = run(
        *(sys.executable, "-m", "mypy", "--config-file=", "--no-site-packages"),
        *("--follow-imports=skip", "--ignore-missing-imports", "--no-error-summary"),
        *(f"--cache-dir={CACHE / 'mypy'}", source),
        env=os.environ | {"MYPYPATH": str(stubs)},
        cwd=ROOT,
    )
    assert result.returncode in (0, 1), result.stdout + result.stderr
    found = re.findall(r"^(.*?):(\d+): error: (.*)", result.stdout, re.M)
    return [(Path(file).name, int(line), message) for file, line, message in found]


def exempt_lines(release):
    """Those of each function in variants.py that needs something that the release lacks."""
    lines = set()
    for function in ast.parse((BACKEND / "variants.py").read_text()).body:
        if isinstance(function, ast.FunctionDef):
            (need,) = re.findall(r"Needs `(\w+)`", ast.get_docstring(function))
            if not getattr(release, need):
                lines.update(range(function.lineno, function.end_lineno + 1))
    return lines


def unknown_callbacks(stubs):
    """mypy cannot tell a misspelt callback from a method of our own."""

    def methods(kind):
        functions = [f for f in kind.body if isinstance(f, ast.FunctionDef) and f.name[0] != "_"]
        return {(kind.name, f.name, len(f.args.args)) for f in functions}

    real, ours = set(), set()
    for kind in ast.walk(ast.parse((stubs / "tensorrt.pyi").read_text())):
        if isinstance(kind, ast.ClassDef):
            real |= methods(kind)
    for path in BACKEND.glob("*.py"):
        for kind in ast.walk(ast.parse(path.read_text())):
            if isinstance(kind, ast.ClassDef) and "trt." in "".join(map(ast.unparse, kind.bases)):
                kind.name = kind.bases[0].attr
                ours |= methods(kind)
    assert ours
    return ours - real - {("ILogger", "listening", 1)}


def check(release, stubs):
    found, exempt = misuses(stubs), exempt_lines(release)

    assert [m for m in found if m[0] != "variants.py" or m[1] not in exempt] == []
    assert found, "No release has every variant, so the check must have seen nothing."
    assert unknown_callbacks(stubs) == set()


@pytest.mark.download
@pytest.mark.parametrize("version", PACKAGES)
def test_every_call_exists_in_mainline(version, tmp_path):
    pytest.importorskip("cuda.bindings")
    bindings = fetch(version, tmp_path / "bindings")

    check(Release(MAINLINE, version), make_stubs("tensorrt_bindings", tmp_path / "stubs", bindings))


@pytest.mark.rtx
def test_every_call_exists_in_rtx(tmp_path):
    check(Release(RTX, packaged_version(RTX)), make_stubs(RTX, tmp_path))


@pytest.mark.rtx
def test_the_check_finds_each_kind_of_misuse(tmp_path):
    mistakes = [
        "context.execute_async_v2(0)",
        "context.set_tensor_address(0, 'x')",
        "context.engine.get_tensor_name()",
        "context.engine.num_io_tensors = 1",
        "trt.BuilderFlag.FP16",
        "cudart.cudaGraphInstantiate(0, 0, 0)",
        "cudart.cudaMemcpyKind.cudaMemcpyToDevice",
    ]
    head = "import tensorrt as trt; from cuda.bindings import runtime as cudart"
    source = tmp_path / "mistakes.py"
    source.write_text("\n".join([f"{head}; context: trt.IExecutionContext", *mistakes]))

    found = misuses(make_stubs(RTX, tmp_path / "stubs"), source)

    assert {line for _, line, _ in found} == set(range(2, 2 + len(mistakes)))
