"""`tensorgate doctor`: what this machine can build and run, and what to install for more."""

import platform
import sys
import time
from importlib.util import find_spec
from itertools import groupby
from typing import TYPE_CHECKING

import click

from engines.backends.cuda.provider import clash
from engines.backends.gpu.monitoring import driver_version
from engines.backends.host import Host
from engines.backends.machine import Gpu, Machine
from engines.records.report import Record
from engines.records.targets import TARGETS
from engines.resources import usable_cores, usable_memory
from service.cli.exits import NO
from service.cli.output import (
    counted,
    facts,
    one_line,
    paragraph,
    print_json,
    section,
    stacked,
    styled,
)
from service.frontends.grpc import missing_for_grpc
from service.version import VERSION

if TYPE_CHECKING:
    from service.cli.selftest.running import Result

_GIB = 2**30
_RTX, _MAINLINE, _GRPC, _S3 = (
    f'pip install ".[{extra}]"' for extra in ("rtx", "tensorrt", "grpc", "s3")
)
_TITLES = {
    "check": "Check models",
    "serve_on_cpu": "Serve on the CPU",
    "build": "Build plans",
    "serve_on_gpu": "Serve on a GPU",
    "cuda": "Use CUDA",
    "dla": "Use a DLA",
    "grpc": "Serve gRPC",
    "s3": "Store in a bucket",
}


class Ability(Record):
    able: bool
    detail: str
    install: str | None = None  # A command to run in a clone of tensorgate.


def run(gpu: int | None, test: bool, as_json: bool) -> None:
    started, host = time.monotonic(), Host.find(gpu=gpu)
    machine = host.machine
    abilities = {
        "check": Ability(able=True, detail=f"For {', '.join(TARGETS)}."),
        "serve_on_cpu": _serve_on_cpu(),
        "build": _build(machine),
        "serve_on_gpu": _serve_on_gpu(host),
        "cuda": _cuda(host),
        "dla": _dla(machine),
        "grpc": _grpc(),
        "s3": _s3(),
    }
    system = {
        "version": VERSION,
        "python": platform.python_version(),
        "platform": f"{platform.system()}-{platform.machine()}",
        "cores": usable_cores(),
        "memory_bytes": usable_memory(),
        "driver": driver_version(),
    }
    results = _test(host, gpu, started) if test else []
    if as_json:
        found = {"abilities": abilities} | ({"tests": results} if test else {})
        print_json(system | machine.model_dump(mode="json") | found)
    else:
        headline = "tensorgate {version} on {platform}, with Python {python}".format_map(system)
        entries = [_entry(_TITLES[name], ability) for name, ability in abilities.items()]
        click.echo(
            stacked(section(headline, _parts(host)), section("It can", entries), *_results(results))
        )
    wastes_gpu = (machine.gpus or gpu is not None) and not host.has_gpu
    has_failed = not all(result.passed for result in results)
    if wastes_gpu or has_failed or clash() or not abilities["serve_on_cpu"].able:
        sys.exit(NO)


def _test(host: Host, gpu: int | None, started: float) -> list["Result"]:
    """One GPU of each kind stands for the others, unless one was asked for."""
    from service.cli.selftest.running import SECONDS, try_devices

    tried = {offer.gpu.kind for offer in host.offers.values() if offer.gpu}
    others = {each.kind: each for each in host.machine.gpus if each.kind not in tried}
    more = [Host.find(gpu=each.index) for each in others.values() if tried and gpu is None]
    return try_devices([host, *(each for each in more if each.has_gpu)], started + SECONDS)


def _results(results: list["Result"]) -> list[str]:
    def line(result: "Result") -> str:
        mark = styled("pass", "green") if result.passed else styled("FAIL", "red")
        detail = paragraph(result.detail, 32).lstrip()
        return f"  {mark}  {result.test:<15}{result.seconds:>5.1f} s  {detail}"

    return [
        section(one_line(device), list(map(line, group)))
        for device, group in groupby(results, lambda result: result.device)
    ]


def _serve_on_cpu() -> Ability:
    try:
        import onnxruntime

        version = onnxruntime.__version__  # It is gone where one of two packages was uninstalled.
    except (ImportError, OSError, AttributeError) as error:
        detail = f"ONNX Runtime does not load: {error}."
        return Ability(able=False, detail=detail, install="pip install .")
    return Ability(able=True, detail=f"With ONNX Runtime {version}.")


def _build(machine: Machine) -> Ability:
    if machine.tensorrt is None:
        if platform.machine() != "x86_64" or machine.gpus:
            return Ability(able=False, detail="It needs TensorRT; see below.")
        return Ability(able=False, detail="TensorRT-RTX would build with no GPU.", install=_RTX)
    if not machine.can_build:
        return Ability(able=False, detail=f"{machine.release.title} builds only on a usable GPU.")
    detail = f"For {machine.tensorrt.target}. A plan is tied to {machine.plan_binding}."
    return Ability(able=True, detail=detail)


def _serve_on_gpu(host: Host) -> Ability:
    machine = host.machine
    if offer := next((offer for offer in host.offers.values() if offer.gpu), None):
        assert offer.gpu
        return Ability(able=True, detail=f"On GPU {offer.gpu.index}, with {offer.title}.")
    lacks_mainline = machine.tensorrt is None or (
        machine.release.is_rtx and machine.gpus and not any(gpu.supported for gpu in machine.gpus)
    )
    install = _MAINLINE if lacks_mainline else None
    return Ability(able=False, detail=str(machine.advice), install=install)


def _cuda(host: Host) -> Ability:
    offer = host.offers["cuda"]
    if offer.title:
        return Ability(able=True, detail=f"With {offer.title}, for what TensorRT does not run.")
    return Ability(able=False, detail=clash() or str(offer.advice))


def _dla(machine: Machine) -> Ability:
    if machine.dla_cores:
        return Ability(able=True, detail=f"It has {counted(machine.dla_cores, 'core')}.")
    detail = "It needs a Jetson Orin with a DLA, and a TensorRT that drives it."
    return Ability(able=False, detail=detail)


def _grpc() -> Ability:
    if missing := missing_for_grpc():
        return Ability(able=False, detail=f"{missing} is not installed.", install=_GRPC)
    return Ability(able=True, detail="With --grpc-port PORT.")


def _s3() -> Ability:
    if find_spec("boto3"):
        return Ability(able=True, detail="With --store s3://BUCKET/PREFIX.")
    return Ability(able=False, detail="boto3 is not installed.", install=_S3)


def _parts(host: Host) -> list[str]:
    """In a container, the cores and the memory are the container's."""
    machine, memory = host.machine, usable_memory() / _GIB
    usable = {offer.gpu.kind for offer in host.offers.values() if offer.gpu}
    gpus = [(f"GPU {gpu.index}", _gpu(gpu, gpu.kind in usable)) for gpu in machine.gpus]
    return facts(
        [
            ("CPU", f"{counted(usable_cores(), 'core')}, {memory:.1f} GiB"),
            *(gpus or [("GPU", "none seen")]),
            ("Driver", driver_version() or ""),
            ("TensorRT", machine.release.title if machine.tensorrt else "none"),
        ]
    )


def _gpu(gpu: Gpu, is_used: bool) -> str:
    major, minor = gpu.capability
    text = f"{gpu.name}, compute capability {major}.{minor}, {gpu.memory_bytes / _GIB:.0f} GiB"
    return text if gpu.supported or is_used else f"{text}; not usable"


def _entry(title: str, ability: Ability) -> str:
    mark = styled("yes", "green") if ability.able else styled("no ", "yellow")
    indent = max(map(len, _TITLES.values())) + 9
    lines = [f"  {mark}  {title:<{indent - 7}}{paragraph(ability.detail, indent).lstrip()}"]
    if ability.install:
        lines.append(f"{' ' * indent}In the clone: {styled(ability.install, 'cyan')}")
    return "\n".join(lines)
