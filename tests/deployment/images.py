"""Follows the Dockerfile without a container engine.

A folder stands in for the root file system, and this machine's Python for the base image. Every
command runs as a user who is not root: the image's own, if the tests have the right to become it.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from string import Template

import pytest

from tests.programs import missing

ROOT = Path(__file__).parents[2]
IMAGE_USER = 10001
AS_USER = {"user": IMAGE_USER, "group": IMAGE_USER, "extra_groups": []} if os.getuid() == 0 else {}
_OFFLINE = (
    "Failed to fetch",
    "Request failed",
    "dns error",
    "Network connectivity is disabled",
    "Failed to establish a new connection",
)
_OUR_FOLDERS = re.compile(r"(?<![\w./])/(opt|src|mnt|tmp|var/lib/tensorgate)\b")
_DOWNLOAD_SETTINGS = re.compile(r"PIP_|UV_|SSL_|REQUESTS_CA|\w+_proxy$", re.IGNORECASE)


def under(root, text):
    """Move the absolute paths in a text below `root`."""
    return _OUR_FOLDERS.sub(lambda path: f"{root}{path[0]}", text)


def give_to_user(folder):
    if AS_USER:
        subprocess.run(["chown", "-Rh", f"{IMAGE_USER}:{IMAGE_USER}", folder], check=True)


@contextmanager
def reachable_folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="image-") as name:
        give_to_user(name)
        yield Path(name)


@cache
def stages():
    """Return each stage's base and instructions, by its name."""
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    text = "\n".join(line for line in lines if line and not line.startswith("#"))
    found, instructions = {}, []
    for line in text.replace("\\\n", "").splitlines():
        keyword, rest = line.split(maxsplit=1)
        if keyword == "FROM":
            base, _, name = rest.split()
            found[name] = base, (instructions := [])
        else:
            instructions.append((keyword, rest))
    return found


def instructions_of(stage):
    base, own = stages()[stage]
    return [*(instructions_of(base) if base in stages() else []), *own]


@dataclass
class Config:
    """What an image says about how to run it."""

    env: dict = field(default_factory=lambda: {"PATH": _system_path()})
    workdir: str = "/"
    user: str = "root"
    volume: str = ""
    expose: str = ""
    entrypoint: list = field(default_factory=list)
    cmd: list = field(default_factory=list)
    healthcheck: list = field(default_factory=list)

    @classmethod
    def of(cls, stage):
        config = cls()
        for keyword, text in instructions_of(stage):
            if keyword not in ("ARG", "COPY", "RUN"):
                config.apply(keyword, text)
        return config

    def apply(self, keyword, text):
        if keyword == "ENV":
            pairs = (word.split("=", 1) for word in shlex.split(text))
            self.env |= {name: Template(value).substitute(self.env) for name, value in pairs}
        else:
            is_list = isinstance(getattr(self, keyword.lower()), list)
            setattr(self, keyword.lower(), json.loads(text[text.index("[") :]) if is_list else text)


class Builder:
    """Each stage is built in `root`, since an environment holds its own path, and set aside."""

    def __init__(self, folder, **overrides):
        """`overrides` are for the Dockerfile's ARG and ENV."""
        self._folder, self._overrides, self.root = folder, overrides, folder / "root"

    def build(self, target):
        """Return the image's root, which nobody may write to."""
        self._stage(target).rename(self.root)
        subprocess.run(["chmod", "-R", "a-w", self.root], check=True)
        return self.root

    def _stage(self, name):
        result, (base, own) = self._folder / name, stages()[name]
        if result.exists():
            return result
        for source in re.findall(r"--from=(\S+)", " ".join(text for _, text in own)):
            self._stage(source)
        if base in stages():
            _copy(self._stage(base), self.root)
        self.root.mkdir(exist_ok=True)
        config, arguments = Config.of(base) if base in stages() else Config(), {}
        for keyword, text in own:
            workdir = Path(under(self.root, config.workdir)) if config.workdir != "/" else self.root
            workdir.mkdir(parents=True, exist_ok=True)
            if keyword == "ARG":
                variable, default = text.split("=", 1)
                arguments[variable] = default
            elif keyword == "COPY":
                self._copy(text.split(), workdir)
            elif keyword == "RUN":
                self._run(text, workdir, arguments | config.env | self._overrides)
            else:
                config.apply(keyword, text)
        return self.root.rename(result)

    def _copy(self, words, workdir):
        *sources, destination = words
        if sources[0].startswith("--from="):
            stage = self._folder / sources.pop(0).removeprefix("--from=")
            paths = [stage / source.lstrip("/") for source in sources]
        else:
            paths = [self._context() / source for source in sources]
        for path in paths:
            target = workdir / under(self.root, destination)
            _copy(path, target / path.name if destination.endswith("/") else target)

    def _context(self):
        """.dockerignore leaves out everything, and then names what to keep."""
        context, rules = self._folder / "context", (ROOT / ".dockerignore").read_text().split()
        if not context.exists():
            context.mkdir()
            ignore = shutil.ignore_patterns(*(r[3:] for r in rules if r.startswith("**/")))
            for name in (rule[1:] for rule in rules if rule.startswith("!")):
                if (ROOT / name).is_dir():
                    shutil.copytree(ROOT / name, context / name, ignore=ignore)
                else:
                    shutil.copy(ROOT / name, context)
        return context

    def _run(self, command, workdir, env):
        give_to_user(self.root)
        if not AS_USER:
            owner = f"-o {IMAGE_USER} -g {IMAGE_USER}"
            command = command.replace(owner, "")
        downloads = {k: v for k, v in os.environ.items() if _DOWNLOAD_SETTINGS.match(k)}
        env = {name: under(self.root, value) for name, value in env.items()}
        result = subprocess.run(
            ["sh", "-c", under(self.root, command)],
            cwd=workdir,
            env=downloads | {"HOME": str(self._folder)} | env,
            capture_output=True,
            text=True,
            **AS_USER,
        )
        _check_download(result)


def uv(*arguments, **options):
    command = [sys.executable, "-m", "uv", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    _check_download(result)
    return result.stdout


def _check_download(result):
    if result.returncode and any(sign in result.stderr for sign in _OFFLINE):
        pytest.skip("packages cannot be downloaded")
    assert result.returncode == 0, f"{result.args}\n{result.stderr}"


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "--archive", "--link", "-T", source, target], check=True)


@cache
def _system_path():
    """Root's own Python may lie in a folder that is closed to the user."""
    for folder in Path(sys.executable).parent, Path("/usr/bin"):
        check = ["sh", "-c", '"$0" -m pip --version', folder / "python3"]
        if subprocess.run(check, capture_output=True, cwd="/", **AS_USER).returncode == 0:
            return f"{folder}:/usr/bin:/bin"
    return missing("A Python with pip that any user can run")


def pins():
    return {line.split()[0] for line in (ROOT / "constraints.txt").read_text().splitlines()}


def unpinned(root):
    """Return the packages of an image, but for tensorgate, that constraints.txt does not name."""
    folders = root.glob("opt/tensorgate/lib/*/site-packages/*.dist-info")
    names = dict(folder.stem.lower().rsplit("-", 1) for folder in folders)
    del names["tensorgate"]
    return {f"{name.replace('_', '-')}=={version}" for name, version in names.items()} - pins()
