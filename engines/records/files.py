"""The files that make up a model."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path, PurePosixPath, PureWindowsPath

from engines.errors import UnreadableModel
from engines.text import quote, quote_all

_MOST_NAMED = 100  # A model may have a file for each tensor.


@dataclass(frozen=True)
class GraphLimits:
    nodes: int
    nesting: int  # A graph with no subgraph and no function has 0.

    def too_large(self, inlined: int | None = None) -> UnreadableModel:
        limit = f"the limit of {self.nodes:,} nodes (--max-nodes)"
        if inlined is None:
            return UnreadableModel(f"The model has more than {limit}.")
        count = f"{inlined:,}" if inlined < 10**18 else "over 10^18"
        return UnreadableModel(
            f"With its functions inlined, the model has {count} nodes, which is more than {limit}."
        )

    def too_deep(self) -> UnreadableModel:
        return UnreadableModel(
            f"The model nests subgraphs and functions deeper than the limit of {self.nesting} "
            f"levels (--max-nesting)."
        )


@dataclass(frozen=True)
class ModelFiles:
    """A model file, and where its external data may come from.

    `data` maps each uploaded file's name to where it is kept, and nothing else is then reachable.
    Without it, data is looked for in the model's own folder. `limits` bind a model on its way in;
    one that has been accepted has none, so that lowering them takes no model out of service.
    """

    model: Path
    data: Mapping[str, Path] | None = None
    limits: GraphLimits | None = None

    def resolve(self, locations: Collection[str]) -> dict[str, Path]:
        """Find the files that the tensors name, each of which must be part of this model."""
        if outside := sorted(filterfalse(is_plain_location, locations)):
            raise UnreadableModel(
                f"External data must be a file beside the model, but a tensor points outside it, "
                f"to {quote(outside[0])}."
            )
        paths = {location: posix_path(location) for location in sorted(locations)}
        if self.data is None:
            found = {location: self._beside(path) for location, path in paths.items()}
        else:
            namesakes = Counter(path.name for path in set(paths.values()))
            found = {
                location: _uploaded(path, self.data, is_ambiguous=namesakes[path.name] > 1)
                for location, path in paths.items()
            }
        if missing := {paths[location] for location, path in found.items() if path is None}:
            raise self._lacks(sorted(missing), set(paths.values()))
        return {location: path for location, path in found.items() if path}

    def _lacks(self, missing: list[PurePosixPath], needed: set[PurePosixPath]) -> UnreadableModel:
        lead = f"The model keeps weights in {quote_all(missing, _MOST_NAMED)}"
        are, files = ("are", "those files") if len(missing) > 1 else ("is", "that file")
        if self.data is None:
            return UnreadableModel(
                f"{lead}, which {are} not beside it. Put {files} in the model's folder, or in "
                f"Triton's load, send each file as a file: parameter."
            )
        advice = (
            "send each file as a multipart part named data, as in curl -F model=@model.onnx "
            "-F data=@FILE."
        )
        namesakes = Counter(path.name for path in needed)
        if shared := [path.name for path in missing if namesakes[path.name] > 1]:
            advice += (
                f" Several data files are named {quote(shared[0])}, so send each under its whole "
                f"relative path, as in curl -F 'data=@FILE;filename=PATH'."
            )
        return UnreadableModel(
            f"{lead}, but the data files sent were: {quote_all(self.data)}. In the console, drop "
            f"{files} too. Otherwise {advice}"
        )

    def _beside(self, relative: PurePosixPath) -> Path | None:
        # The model may be a link, alone or with its data as in a download cache.
        folders = self.model.parent.resolve(), self.model.resolve().parent
        places = [(folder / relative).resolve() for folder in folders]
        path = next(filter(Path.exists, places), places[0])
        if not any(path.is_relative_to(folder) for folder in folders):
            raise UnreadableModel(
                f"External data must be a file beside the model, but {quote(relative)} is a link "
                f"that leads outside its folder."
            )
        return path if path.is_file() else None


@dataclass(frozen=True)
class SavedGraph:
    """A model that we wrote, as two files in one folder that are named by their hashes."""

    model: str
    weights: str


def is_plain_location(location: str) -> bool:
    """Whether a path stays inside the folder that it starts from."""
    path = posix_path(location)
    escapes = path.is_absolute() or ".." in path.parts or bool(PureWindowsPath(location).drive)
    return bool(path.name) and not escapes and "\0" not in location and len(path.name) < 256


def posix_path(location: str) -> PurePosixPath:
    """A model that was exported on Windows may name its data with backslashes."""
    return PurePosixPath(location.replace("\\", "/"))


def _uploaded(
    relative: PurePosixPath, data: Mapping[str, Path], *, is_ambiguous: bool
) -> Path | None:
    # Clients send a file's bare name, even where the model refers to it in a subfolder.
    return data.get(str(relative)) or (None if is_ambiguous else data.get(relative.name))


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
