"""Finds models, their versions and their files in a folder. It only ever reads."""

import re
from dataclasses import dataclass
from pathlib import Path

from engines.records.files import is_plain_location
from engines.text import quote, quote_all
from service.errors import BadRequest
from service.triton.schema import MOST_CONFIG_BYTES, TritonConfig, lines_in

CONFIG_FILE = "config.pbtxt"
_MODEL_FILE = "model.onnx"
_MOST_LEVELS, _LONGEST_NAME = 8, 255
_MOST_LABEL_BYTES = 4 << 20
_VERSION = re.compile(r"[1-9][0-9]{0,17}")
_PLAN_SUFFIXES = (".plan", ".engine", ".trt")
# A TensorRT model is served if its ONNX file lies beside the plan.
_RUNTIMES = ("", "onnxruntime_onnx", "onnxruntime", "tensorrt_plan", "tensorrt")
_PREPROCESSORS = "python", "dali"


@dataclass(frozen=True)
class Place:
    """Where one model is: a folder as Triton lays it out, or a bare ONNX file."""

    path: Path

    def config_text(self) -> bytes:
        """Empty if there is none. A link that leads nowhere is an error, not an absence."""
        file = self.path / CONFIG_FILE
        if not (file.is_symlink() or file.exists()):
            return b""
        with file.open("rb") as content:
            return content.read(MOST_CONFIG_BYTES + 1)

    def model_files(self, config: TritonConfig) -> dict[int, Path]:
        """The ONNX file of each version that the configuration asks for, oldest first."""
        if not self.path.is_dir():
            return {1: self.path}
        folders = _version_folders(self.path) or {1: self.path}
        numbers = config.version_policy.choose(sorted(folders))
        if not numbers:
            raise BadRequest(
                f"The version_policy matches no version; the versions are "
                f"{', '.join(map(str, sorted(folders)))}."
            )
        return {n: _model_file(folders[n], config.default_model_filename, n) for n in numbers}

    def ensemble_numbers(self, config: TritonConfig) -> list[int]:
        """Triton wants an empty folder for each version, which git and archives often drop."""
        return config.version_policy.choose(sorted(_version_folders(self.path))) or [1]

    def labels(self, config: TritonConfig) -> dict[str, list[str]]:
        named = [output for output in config.output if output.label_filename]
        files = {
            output.name: self.file(output.label_filename, "label_filename") for output in named
        }
        if sum(file.stat().st_size for file in files.values()) > _MOST_LABEL_BYTES:
            raise BadRequest(
                f"The labels are larger than the limit of {_MOST_LABEL_BYTES:,} bytes."
            )
        return {name: lines_in(file.read_bytes()) for name, file in files.items()}

    def file(self, name: str, field: str) -> Path:
        """One that a field of the configuration names."""
        if not (file := _inside(self.path, name, field)).is_file():
            raise BadRequest(f"The {field} {quote(name)} is not in the model's folder.")
        return file


def find_models(root: Path, lone_name: str | None) -> dict[str, Place]:
    """`lone_name` names a model that has no folder of its own to take a name from."""
    if not root.is_dir():
        return {lone_name or root.stem: Place(root)}
    versions = _version_folders(root).values()
    if (root / CONFIG_FILE).exists() or any((each / _MODEL_FILE).exists() for each in versions):
        return {lone_name or root.resolve().name: Place(root)}
    files = {path.stem: path for path in _onnx_files(root) if not path.is_dir()}
    folders = {path.name: path for path in _entries(root) if _is_model_folder(path)}
    if lone_name and len(files) == 1:
        files = {lone_name: files.popitem()[1]}
    return {name: Place(path) for name, path in sorted((files | folders).items())}


def check_runtime(config: TritonConfig) -> None:
    """Refuse what only Triton can serve."""
    if config.sequence_batching:
        raise BadRequest(
            "sequence_batching is not supported, as no state is kept between requests; send the "
            "state as an input."
        )
    for field, runtime in ("backend", config.backend), ("platform", config.platform):
        if runtime in _PREPROCESSORS:
            raise BadRequest(
                f"No user's code is run, but the {field} is {quote(runtime)}. If it decodes images "
                f"or tokenizes, give the next model its preprocessor or its tokenizer; "
                f"otherwise export it to ONNX."
            )
        if runtime not in _RUNTIMES:
            raise BadRequest(
                f"Only ONNX models are served, but the {field} is {quote(runtime)}; export the "
                f"model to ONNX."
            )


def stays_inside(name: str) -> bool:
    """Whether a path leads to a place in its folder that any file system can have."""
    if not (name.isprintable() and is_plain_location(name)) or "\\" in name:
        return False
    parts = name.encode().split(b"/")
    return len(parts) <= _MOST_LEVELS and max(map(len, parts)) <= _LONGEST_NAME


def _entries(folder: Path) -> list[Path]:
    """Hidden ones are left out: Kubernetes keeps a volume's real files in `..data`."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _onnx_files(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.suffix.lower() == ".onnx"]


def _version_folders(folder: Path) -> dict[int, Path]:
    numbered = [path for path in _entries(folder) if _VERSION.fullmatch(path.name)]
    return {int(path.name): path for path in numbered if path.is_dir()}


def _is_model_folder(path: Path) -> bool:
    try:
        return path.is_dir() and bool(
            (path / CONFIG_FILE).exists() or _version_folders(path) or _onnx_files(path)
        )
    except OSError:
        return path.name != "lost+found"  # Reading it as a model will say what is wrong.


def _model_file(folder: Path, named: str, number: int) -> Path:
    if named and not named.endswith(_PLAN_SUFFIXES):
        path = _inside(folder, named, "default_model_filename")
    else:
        found, named = _onnx_files(folder), _MODEL_FILE
        path = found[0] if len(found) == 1 else folder / named
    if path.is_dir():  # A model of several files.
        path /= _MODEL_FILE
    if path.is_file():
        return path
    names = [entry.name for entry in _entries(folder)]
    if plans := [name for name in names if name.endswith(_PLAN_SUFFIXES)]:
        raise BadRequest(
            f"Version {number} has the TensorRT plan {quote(plans[0])}, but tensorgate loads only "
            f"plans that it built; put the ONNX file beside it, as {_MODEL_FILE}."
        )
    raise BadRequest(
        f"Expected the file {quote(named)} in version {number}, but found: {quote_all(names)}."
    )


def _inside(folder: Path, name: str, field: str) -> Path:
    if not stays_inside(name):
        raise BadRequest(f"The {field} must be in the model's folder, but is {quote(name)}.")
    return folder / name
