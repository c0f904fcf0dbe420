"""Writes type stubs for a TensorRT module and for the CUDA runtime, from the real libraries.

Usage: python stubs.py MODULE FOLDER. It is a script because each release needs its own process.
"""

import ast
import importlib
import inspect
import keyword
import re
import sys
from pathlib import Path

_BUILTINS = {"int", "float", "bool", "str", "bytes", "tuple", "list", "None", "Any"}
_ALIASES = {
    r"tensorrt\w*\.tensorrt\w*\.": "",
    r"typing\.SupportsInt(?: \| typing\.SupportsIndex)?": "int",
    r"typing\.SupportsFloat": "float",
    r"(?:collections\.abc\.)?Sequence|\bList\b": "list",
    r"\bTuple\b": "tuple",
    r"typing_extensions\.Buffer|collections\.abc\.Buffer|\bbuffer\b": "bytes",
    r"<[\w.]+: -?\d+>|<[^<>]* at 0x\w+>": "...",
    r"(?:\w+::)+(\w+)(?:<[^()]*?>)?": r"\1",
}


def signatures(name, function, known):
    """pybind11 starts a docstring with the signature, and numbers those of overloads."""
    found = []
    for text in re.findall(
        rf"^(?:\d+\. )?(?:{name})?(\(.*\) -> .*)$", function.__doc__ or "", re.M
    ):
        for pattern, replacement in _ALIASES.items():
            text = re.sub(pattern, replacement, text)
        try:
            definition = ast.parse(f"def {name}{text}: ...").body[0]
        except SyntaxError:
            continue
        definition.returns = annotation(definition.returns, known)
        definition.args.defaults = [ast.Constant(...) for _ in definition.args.defaults]
        for argument in definition.args.args:
            argument.annotation = annotation(argument.annotation, known)
        found.append(definition)
    return found


def annotation(node, known):
    names = set(re.findall(r"[\w.]+", ast.unparse(node))) if node else {"?"}
    return node if names <= known | _BUILTINS else ast.Name("Any")


def member(name, value, known):
    if inspect.isclass(value):
        return describe_class(name, value, known)
    if isinstance(value, property):
        getters = signatures("get", value.fget, known)
        kind = ast.unparse(getters[0].returns) if getters else "Any"
        return (
            [f"{name}: {kind}"] if value.fset else ["@property", f"def {name}(self) -> {kind}: ..."]
        )
    definitions = signatures(name, value, known) if callable(value) else []
    for definition in definitions:
        definition.decorator_list = [ast.Name("overload")] if len(definitions) > 1 else []
    lines = [line for definition in definitions for line in ast.unparse(definition).splitlines()]
    return lines or [f"{name}: Any"]


def describe_class(name, kind, known):
    if members := getattr(kind, "__members__", None):
        body = [f"{item}: ClassVar[Self]" for item in members if not keyword.iskeyword(item)]
        body += [
            "name: str",
            "__members__: ClassVar[dict[str, Self]]",
            "def __int__(self) -> int: ...",
        ]
    else:
        special = "__init__", "__len__", "__getitem__"
        names = [n for n in vars(kind) if not n.startswith("_") or n in special]
        body = [line for n in names for line in member(n, getattr(kind, n), known)]
        if "__getitem__" in names:
            body.append("def __iter__(self) -> Iterator[Any]: ...")
        if name == "IHostMemory":
            body.append("def __buffer__(self, flags: int) -> memoryview: ...")
        # Callbacks are shown in the docstring's example only.
        for callback, arguments in re.findall(r"def (\w+)\((self.*)\):", kind.__doc__ or ""):
            if callback not in names:
                body.append(f"def {callback}({arguments}) -> Any: ...")
    bases = ", ".join(base.__name__ for base in kind.__bases__ if base.__name__ in known)
    return [f"class {name}({bases}):", *(f"    {line}" for line in body or ["..."])]


def describe_tensorrt(module):
    classes = {n: v for n, v in vars(module).items() if inspect.isclass(v) and n[0].isupper()}
    known = set(classes)
    yield "__version__: str"
    for name, kind in classes.items():
        yield from describe_class(name, kind, known)
    for name, function in vars(module).items():
        if inspect.isbuiltin(function):
            yield from member(name, function, known)


def describe_cuda(module):
    for name, value in vars(module).items():
        if hasattr(value, "__members__"):
            yield from describe_class(name, value, set())
        elif name.startswith("cuda") and callable(value) and not inspect.isclass(value):
            count = len(inspect.signature(value).parameters)
            yield f"def {name}({', '.join(f'_{index}: Any' for index in range(count))}) -> Any: ..."
        elif name.startswith("cuda"):
            yield f"{name}: Any"


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    head = (
        "from typing import Any, ClassVar, Iterator, overload",
        "from typing_extensions import Self",
    )
    path.write_text("\n".join(["# mypy: ignore-errors", *head, *lines, ""]))


if __name__ == "__main__":
    from cuda.bindings import runtime

    folder = Path(sys.argv[2])
    write(folder / "tensorrt.pyi", describe_tensorrt(importlib.import_module(sys.argv[1])))
    write(folder / "cuda/bindings/runtime.pyi", describe_cuda(runtime))
    for package in ("cuda", "cuda/bindings"):
        write(folder / package / "__init__.pyi", [])
