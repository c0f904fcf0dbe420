"""`tensorgate list`, `show`, `promote` and `remove`."""

import json
import sys

import click

from service.cli.exits import NO, Failure
from service.cli.output import counted, facts, print_json, section, stacked, styled, table
from service.cli.remote import versions
from service.cli.remote.client import Client, Refusal, model_path
from service.cli.reports import details
from service.lifecycle.records import ModelList, ModelRecord, VersionRecord

_COLUMNS = "STATE", "VERDICT", "BACKEND", "CREATED"


def list_all(url: str, as_json: bool) -> None:
    client = Client(url)
    listed = client.get("/api/v1/models", ModelList)
    if as_json:
        print_json(listed)
        return
    rows = [_model_row(model) for model in listed.models if model.versions]
    text = stacked(
        _table(("NAME", "VERSION", *_COLUMNS, "NOTES"), rows) if rows else "",
        _holds(listed.models),
        section("Refused in the model repository", facts((listed.refused or {}).items()), "red"),
    )
    click.echo(text or f"{client.url} has no models. Add one with `tensorgate push MODEL.onnx`.")


def show(url: str, name: str, number: int | None, as_json: bool) -> None:
    client = Client(url)
    model = client.get(model_path(name), ModelRecord)
    record = client.get(model_path(name, number), VersionRecord) if number else _foremost(model)
    report = versions.find_report(client, record)
    if as_json:
        shown = record if number else model
        print_json(shown.model_dump(mode="json") | {"report": report})
        return
    rows = [_version_row(model, each) for each in model.versions]
    overview = "" if number else _table(("VERSION", *_COLUMNS, "OPTIONS"), rows)
    is_default = record.version == model.default_version
    summary = versions.format_version(client, record, is_default=is_default)
    click.echo(
        stacked(
            overview,
            "" if number else _holds([model], record),
            summary,
            *(details(report) if report else []),
        )
    )


def promote(url: str, name: str, number: int | None, previous: bool, as_json: bool) -> None:
    client, path = Client(url), model_path(name)
    before = client.get(path, ModelRecord)
    change = json.dumps({"default_version": _previous(before) if previous else number}).encode()
    response = client.request("PATCH", path, change, {"Content-Type": "application/json"})
    model = client.read(response.content, ModelRecord)
    if as_json:
        print_json(model)
        return
    was = before.default_version
    moved = f" Version {was} was the default." if was and was != model.default_version else ""
    if model.pinned_version:
        click.echo(f"{name} is pinned to version {model.pinned_version}.{moved}")
        click.echo(f"New versions will not replace it until `tensorgate promote {name} --newest`.")
    else:
        now = model.default_version or "none"
        unheld = " that is not held" if any(each.held for each in model.versions) else ""
        click.echo(f"{name} follows its newest ready version{unheld}, which is {now}.{moved}")


def remove(url: str, name: str, number: int | None, is_sure: bool, as_json: bool) -> None:
    client = Client(url)
    if number:
        numbers = [client.get(model_path(name, number), VersionRecord).version]
        what = f"version {number} of {name}"
    else:
        numbers = [each.version for each in client.get(model_path(name), ModelRecord).versions]
        what = f"{name} and its {counted(len(numbers), 'version')}"
    must_ask = sys.stdin.isatty() and sys.stderr.isatty() and not is_sure
    if must_ask and not click.confirm(f"Remove {what} from {client.url}?", err=True):
        raise Failure("Nothing was removed.", NO)
    client.request("DELETE", model_path(name, number))
    default = _default_version(client, name) if number else None
    if as_json:
        print_json({"name": name, "removed": numbers, "default_version": default})
    else:
        click.echo(f"Removed {what}." + (f" Version {default} is the default." if default else ""))


def _default_version(client: Client, name: str) -> int | None:
    try:
        return client.get(model_path(name), ModelRecord).default_version
    except Refusal:  # That was its last version.
        return None


def _previous(model: ModelRecord) -> int:
    earlier = [
        each.version
        for each in model.versions
        if each.state in ("ready", "unloaded")
        and not each.held
        and each.version < (model.default_version or 0)
    ]
    if not earlier:
        raise Failure(
            f"{model.name} has no version to roll back to that is ready and not held.", NO
        )
    return max(earlier)


def _foremost(model: ModelRecord) -> VersionRecord:
    """The default version, or else the newest."""
    return max(model.versions, key=lambda v: (v.version == model.default_version, v.version))


def _holds(models: list[ModelRecord], but_for: VersionRecord | None = None) -> str:
    """Why versions are held, unless a later one has gone live since."""
    reasons = [
        (f"{model.name} {each.version}", each.held)
        for model in models
        for each in model.versions
        if each.held and each is not but_for and each.version > (model.default_version or 0)
    ]
    return section("Held", facts(reasons), "yellow")


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    return "\n".join(table([[styled(title, dim=True) for title in header], *rows], indent=0))


def _cells(record: VersionRecord) -> tuple[str, ...]:
    state, verdict = versions.state_of(record), versions.verdict_of(record)
    return state, verdict, record.backend or "-", versions.age_of(record)


def _model_row(model: ModelRecord) -> tuple[str, ...]:
    record, newest = _foremost(model), max(model.versions, key=lambda each: each.version)
    notes = {
        counted(len(model.versions), "version"): len(model.versions) > 1,
        "pinned": model.pinned_version,
        f"version {newest.version} is {'held' if newest.held else newest.state}": newest
        is not record,
        "read-only": model.read_only,
    }
    shown = ", ".join(note for note, applies in notes.items() if applies)
    return model.name, str(record.version), *_cells(record), shown


def _version_row(model: ModelRecord, record: VersionRecord) -> tuple[str, ...]:
    role = {model.default_version: " (default)", model.pinned_version: " (pinned)"}
    number = f"{record.version}{role.get(record.version, '')}"
    return number, *_cells(record), versions.options_of(record)
