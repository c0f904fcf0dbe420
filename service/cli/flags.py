"""Groups of flags that several commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from engines import backends
from engines.errors import BadOptions
from engines.records.targets import TARGETS
from service.limits import MIB, RequestLimits

if TYPE_CHECKING:
    from engines.records.submission import Submission
    from service.settings import MachineSettings

_Command = TypeVar("_Command", bound=Callable[..., None])
_Decorator = Callable[[Any], Any]
_POSITIVE, _SECONDS = click.IntRange(min=1), click.FloatRange(min=0, min_open=True)
_LIMITS = RequestLimits()


class _Port(click.Option):
    """Beside a Service named tensorgate, Kubernetes sets TENSORGATE_PORT=tcp://ADDRESS:PORT."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        value = super().resolve_envvar_value(ctx)
        return None if value and value.startswith("tcp://") else value


def _group(*flags: _Decorator) -> Callable[[_Command], _Command]:
    def apply(command: _Command) -> _Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return apply


def _setting(flag: str, meaning: str, **details: Any) -> _Decorator:
    variable = "TENSORGATE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, help=meaning, envvar=variable, **details)


def _choice(*values: str) -> dict[str, Any]:
    return {"type": click.Choice(values), "default": values[0]}


def _count(flag: str, meaning: str, default: int) -> _Decorator:
    return _setting(flag, meaning, default=default, type=_POSITIVE, metavar="N")


def _size(flag: str, meaning: str, default_bytes: int) -> _Decorator:
    return _setting(flag, meaning, default=default_bytes // MIB, type=_POSITIVE, metavar="MIB")


def _time(flag: str, meaning: str, default: float) -> _Decorator:
    return _setting(flag, meaning, default=default, type=_SECONDS, metavar="SECONDS")


server = _group(
    _setting("--host", "The address to listen on.", default="127.0.0.1", metavar="HOST"),
    _setting(
        "--port",
        "The port to listen on. 0 takes a free one.",
        default=8000,
        metavar="PORT",
        cls=_Port,
        type=click.IntRange(0, 65535),
    ),
    _setting(
        "--store",
        "A folder, or s3://BUCKET/PREFIX, for models and plans.",
        default="tensorgate-store",
        metavar="DIR|URL",
    ),
    _setting(
        "--cache",
        "The folder for local copies of a bucket's files.",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
    ),
    _setting(
        "--model-repository",
        "A Triton repository or a folder of .onnx files, to serve read-only.",
        type=click.Path(exists=True, path_type=Path),
        metavar="DIR",
    ),
    _setting("--model-name", "The name for the repository's lone model.", metavar="NAME"),
    _count("--workers", "Serving processes. Each loads every model.", 1),
    _setting("--allow-anonymous", "Need no admin key, even off loopback.", is_flag=True),
    _setting("--example", "Add a small CNN, and print a request for it.", is_flag=True),
    _setting("--triton-metrics", "Also export Triton's nv_* series.", is_flag=True),
    _setting(
        "--collect-after",
        "The age from which files that no version needs are removed.",
        default=600,
        type=click.FloatRange(min=1),
        metavar="SECONDS",
    ),
    _setting(
        "--log-level",
        "debug adds each refused request.",
        **_choice("info", "debug", "warning", "error"),
    ),
)

_graph_limits = _group(
    _count("--max-nodes", "The most nodes in a model, with functions inlined.", 1_000_000),
    _count("--max-nesting", "The deepest nesting of subgraphs and functions.", 32),
)

limits = _group(
    _size("--max-upload", "The largest upload.", 8192 * MIB),
    _count("--max-uploads", "Uploads and checks at once, in each worker.", 16),
    _time("--upload-timeout", "The time to send an upload.", 3600),
    _graph_limits,
    _count("--max-builds", "Models to build at once.", 1),
    _size("--max-request", "The largest request, after decompression too.", _LIMITS.request_bytes),
    _size("--max-output", "The largest outputs of one request.", _LIMITS.output_bytes),
    _count("--max-json-depth", "The deepest nesting of a request's JSON.", _LIMITS.json_depth),
    _count("--max-rank", "The most axes of a tensor in a request.", _LIMITS.rank),
    _time("--body-timeout", "The time to send a request.", _LIMITS.body_seconds),
    _time("--run-timeout", "The time for one run of a model.", _LIMITS.run_seconds),
    _count("--max-batch", "The most rows that requests are joined into.", _LIMITS.batch_rows),
    _count("--max-queue", "Requests that may wait for one version.", _LIMITS.queue_requests),
    _size("--max-queue-size", "The bodies of waiting requests, together.", _LIMITS.queue_bytes),
    _time(
        "--max-queue-wait",
        "The expected wait from which a long queue is full.",
        _LIMITS.queue_seconds,
    ),
)

gpu = _group(
    _setting(
        "--gpu",
        "The GPU to use. By default the first usable one.",
        type=click.IntRange(0),
        metavar="INDEX",
    )
)

machine = _group(
    _setting(
        "--backend",
        "auto takes the first that works. tensorrt and cuda insist on a GPU, and onnxruntime is "
        "the CPU. Only tensorrt builds plans.",
        **_choice("auto", *backends.NAMES),
    ),
    gpu,
    _count("--contexts", "Runs of one model in flight on the GPU.", 2),
    _setting("--cuda-graphs", "Replay repeated shapes as CUDA graphs.", is_flag=True),
    _time("--build-timeout", "The limit for each of checking, building and verifying.", 3600),
    _setting(
        "--build-memory",
        "The memory for each such step. By default 3/4 of the machine's or the container's.",
        type=_POSITIVE,
        metavar="MIB",
    ),
)

model_file = _group(
    click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
)

model = _group(
    click.option("--target", **_choice("auto", *TARGETS), help="auto is what this machine builds."),
    click.option(
        "--placement",
        **_choice("gpu", "dla-prefer", "dla-only"),
        help="Where nodes run on a Jetson.",
    ),
    click.option(
        "--dla-core",
        type=click.IntRange(0),
        metavar="INDEX",
        help="The DLA core. By default the less loaded one.",
    ),
    click.option(
        "--precision", **_choice("model", "fp32", "fp16", "bf16"), help="model keeps the file's."
    ),
    click.option(
        "--keep-fp32",
        multiple=True,
        metavar="NODE",
        help="A node's name, or a glob, that precision leaves in FP32. May repeat.",
    ),
    click.option(
        "--dim",
        multiple=True,
        metavar="NAME:MIN:OPT:MAX",
        help="The range of a symbolic dim, or NAME:N. May repeat.",
    ),
    click.option(
        "--min-shapes",
        metavar="SHAPES",
        help="The smallest shapes, as for trtexec: input:1x3x224x224,...",
    ),
    click.option("--opt-shapes", metavar="SHAPES", help="The shapes to tune for."),
    click.option("--max-shapes", metavar="SHAPES", help="The largest shapes."),
    click.option("--profiles", metavar="JSON", help="Several profiles, or shape tensors' values."),
    click.option("--repair/--no-repair", default=True, help="Rewrite what the target refuses."),
    click.option(
        "--sample",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        help="Real inputs: an .npz, an .npy for a lone input, or a folder of them. May repeat.",
    ),
    _graph_limits,
)

verification = _group(
    click.option(
        "--rtol",
        type=float,
        metavar="X",
        help="The relative tolerance. By default it follows the precision.",
    ),
    click.option("--atol", type=float, metavar="X", help="The absolute tolerance, likewise."),
    click.option(
        "--min-agreement",
        type=float,
        metavar="SHARE",
        help="The least agreement on the samples, with the float form and with the live version.",
    ),
    click.option(
        "--fallback",
        **_choice("auto", "cpu", "none"),
        help="auto serves a refused model in stages if 90% stays on the GPU; cpu always does.",
    ),
)

serving = _group(
    click.option(
        "--verify",
        **_choice("require", "warn", "off"),
        help="warn serves a model that fails verification.",
    ),
    click.option(
        "--batching",
        **_choice("auto", "off"),
        help="auto joins requests where that is proved safe.",
    ),
    click.option(
        "--promote",
        **_choice("auto", "manual", "force"),
        help="auto holds a version that would break or harm the live one's callers.",
    ),
)

as_json = _group(
    click.option(
        "--json", "as_json", is_flag=True, help="Print JSON instead of text, for errors too."
    )
)

client = _group(
    _setting(
        "--url",
        "The server's address.",
        default="http://127.0.0.1:8000",
        metavar="URL",
        show_default=True,
        show_envvar=True,
    ),
    as_json,
)


def submission(path: Path, flags: dict[str, Any]) -> "Submission":
    from engines.records.files import GraphLimits, ModelFiles
    from engines.records.options import Options
    from engines.records.submission import Submission
    from service.cli.samples import sample_files

    samples = sample_files(flags.pop("sample"))
    files = ModelFiles(
        path.absolute(), limits=GraphLimits(flags.pop("max_nodes"), flags.pop("max_nesting"))
    )
    if flags["profiles"] is not None:
        try:
            flags["profiles"] = json.loads(flags["profiles"])
        except (ValueError, RecursionError) as error:
            raise BadOptions(f"--profiles must be JSON, but is not: {error}.") from None
    return Submission(files=files, options=Options.parse(flags), samples=samples)


def take_machine(flags: dict[str, Any]) -> "MachineSettings":
    from service.settings import MachineSettings

    return MachineSettings.take_from(flags)
