"""`tensorgate doctor`: what this machine can build and run, and what to install for more."""

import platform
import sys
from importlib.util import find_spec

import click
import psutil

from engines.backends.tensorrt.machine import Gpu, Machine, probe
from engines.report import Record
from engines.support.targets import TARGETS
from service.cli.exits import NO
from service.cli.output import counted, facts, paragraph, print_json, section, stacked, styled
from service.version import VERSION

_GIB = 2**30
_RTX, _MAINLINE, _S3 = (f'pip install ".[{extra}]"' for extra in ("rtx", "tensorrt", "s3"))
_TITLES = {
    "check": "Check models",
    "serve_on_cpu": "Serve on the CPU",
    "build": "Build plans",
    "serve_on_gpu": "Serve on a GPU",
    "dla": "Use a DLA",
    "s3": "Store in a bucket",
}


class Ability(Record):
    able: bool
    detail: str
    install: str | None = None  # A command to run in a clone of tensorgate.


def run(gpu: int | None, as_json: bool) -> None:
    machine = probe(gpu)
    abilities = {
        "check": Ability(able=True, detail=f"For {', '.join(TARGETS)}."),
        "serve_on_cpu": _serve_on_cpu(),
        "build": _build(machine),
        "serve_on_gpu": _serve_on_gpu(machine),
        "dla": _dla(machine),
        "s3": _s3(),
    }
    system = {
        "version": VERSION,
        "python": platform.python_version(),
        "platform": f"{platform.system()}-{platform.machine()}",
        "cores": psutil.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
    }
    if as_json:
        print_json(system | machine.model_dump(mode="json") | {"abilities": abilities})
    else:
        headline = "tensorgate {version} on {platform}, with Python {python}".format_map(system)
        entries = [_entry(_TITLES[name], ability) for name, ability in abilities.items()]
        click.echo(stacked(section(headline, _parts(machine)), section("It can", entries)))
    wastes_gpu = (machine.gpus or gpu is not None) and not machine.can_run
    if wastes_gpu or not abilities["serve_on_cpu"].able:
        sys.exit(NO)


def _serve_on_cpu() -> Ability:
    try:
        import onnxruntime
    except (ImportError, OSError) as error:
        detail = f"ONNX Runtime does not load: {error}."
        return Ability(able=False, detail=detail, install="pip install .")
    return Ability(able=True, detail=f"With ONNX Runtime {onnxruntime.__version__}.")


def _build(machine: Machine) -> Ability:
    if machine.tensorrt is None:
        if platform.machine() != "x86_64" or machine.gpus:
            return Ability(able=False, detail="It needs TensorRT; see below.")
        return Ability(able=False, detail="TensorRT-RTX would build with no GPU.", install=_RTX)
    if not machine.can_build:
        return Ability(able=False, detail=f"{machine.release.title} builds only on a usable GPU.")
    detail = f"For {machine.tensorrt.target}. A plan is tied to {machine.plan_binding}."
    return Ability(able=True, detail=detail)


def _serve_on_gpu(machine: Machine) -> Ability:
    if machine.gpu:
        return Ability(able=True, detail=f"On GPU {machine.gpu.index}, {machine.device}.")
    lacks_mainline = machine.tensorrt is None or (
        machine.release.is_rtx and machine.gpus and not any(gpu.supported for gpu in machine.gpus)
    )
    install = _MAINLINE if lacks_mainline else None
    return Ability(able=False, detail=str(machine.advice), install=install)


def _dla(machine: Machine) -> Ability:
    if machine.dla_cores:
        return Ability(able=True, detail=f"It has {counted(machine.dla_cores, 'core')}.")
    detail = "It needs a Jetson Orin with a DLA, and a TensorRT that drives it."
    return Ability(able=False, detail=detail)


def _s3() -> Ability:
    if find_spec("boto3"):
        return Ability(able=True, detail="With --store s3://BUCKET/PREFIX.")
    return Ability(able=False, detail="boto3 is not installed.", install=_S3)


def _parts(machine: Machine) -> list[str]:
    memory = psutil.virtual_memory().total / _GIB
    return facts(
        [
            ("CPU", f"{counted(psutil.cpu_count() or 1, 'core')}, {memory:.1f} GiB"),
            *([(f"GPU {gpu.index}", _gpu(gpu)) for gpu in machine.gpus] or [("GPU", "none seen")]),
            ("TensorRT", machine.release.title if machine.tensorrt else "none"),
        ]
    )


def _gpu(gpu: Gpu) -> str:
    major, minor = gpu.capability
    text = f"{gpu.name}, compute capability {major}.{minor}, {gpu.memory_bytes / _GIB:.0f} GiB"
    return text if gpu.supported else f"{text}; not usable"


def _entry(title: str, ability: Ability) -> str:
    mark = styled("yes", "green") if ability.able else styled("no ", "yellow")
    indent = max(map(len, _TITLES.values())) + 9
    lines = [f"  {mark}  {title:<{indent - 7}}{paragraph(ability.detail, indent).lstrip()}"]
    if ability.install:
        lines.append(f"{' ' * indent}In the clone: {styled(ability.install, 'cyan')}")
    return "\n".join(lines)
