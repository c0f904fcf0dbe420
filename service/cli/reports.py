"""A report as text: the verdict, blockers first, and repeats grouped."""

import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

import click

from engines.records.report import (
    Finding,
    InputRange,
    Placement,
    Port,
    Report,
    Rewrite,
    Severity,
    StageSummary,
)
from engines.records.targets import TARGETS
from engines.text import format_shape, quote_all
from service.cli.output import counted, one_line, paragraph, section, stacked, table

_Entry = TypeVar("_Entry", Finding, Rewrite)
_MOST_ROWS = 16
_LIBRARIES = {"tensorrt": "TensorRT", "onnxruntime": "ONNX Runtime"}
# Messages that differ only in their names, shapes and numbers say the same thing.
_PARTICULARS = re.compile(r'"(?:[^"\\]|\\.)*"|\[[^\]]*\]|(?<![\w.])-?\d[\d.,]*(?:e[-+]?\d+)?')


def format_report(file_name: str, report: Report) -> str:
    return stacked(_headline(file_name, report), *details(report))


def details(report: Report) -> list[str]:
    return [
        *_problems(report),
        section("Notes", _findings(report, "note")),
        section("Rewrites", [_entry(group) for group in _grouped(report.rewrites)]),
        section("Stages", list(_stages(report))),
        section("Placement", list(_placement(report.placement))),
        section("Batching", _batching(report)),
        *_interface(report),
    ]


def essentials(report: Report) -> list[str]:
    return _problems(report) + _interface(report)


def _problems(report: Report) -> list[str]:
    return [
        section("Blockers", _findings(report, "error"), "red"),
        section("Warnings", _findings(report, "warning"), "yellow"),
    ]


def _interface(report: Report) -> list[str]:
    whose = " of the graph" * any(finding.code == "adapter" for finding in report.findings)
    return [
        section(f"Inputs{whose}", _ports(report.inputs, report)),
        section(f"Outputs{whose}", _ports(report.outputs, report)),
    ]


def _findings(report: Report, severity: Severity) -> list[str]:
    findings = [finding for finding in report.findings if finding.severity == severity]
    groups = _grouped(findings)
    fixes = [None, *(group[0].fix for group in groups)]
    return [_finding(group, fix_above) for group, fix_above in zip(groups, fixes, strict=False)]


def _batching(report: Report) -> list[str]:
    if report.verdict == "invalid":
        return []
    verdict = "Proved safe." if report.batching.safe else "Each request runs alone."
    return [paragraph(f"{verdict} {report.batching.reason}", 2)]


def _headline(file_name: str, report: Report) -> str:
    count = len(report.blockers)
    verdict = click.style(report.verdict, "red" if count else "green", bold=True)
    target = "" if report.verdict == "invalid" else f" by {TARGETS[report.target].title}"
    blockers = f", {counted(count, 'blocker')}" if count else ""
    return f"{one_line(file_name)}: {verdict}{target}{blockers}"


def _grouped(entries: Sequence[_Entry]) -> list[list[_Entry]]:
    groups: dict[tuple[object, ...], list[_Entry]] = {}
    for entry in entries:
        gist = _PARTICULARS.sub("", entry.message) if entry.node else entry.message
        groups.setdefault((entry.code, getattr(entry, "op", None), gist), []).append(entry)
    return list(groups.values())


def _finding(group: list[Finding], fix_above: str | None) -> str:
    advice = "As above." if group[0].fix == fix_above else group[0].fix
    fix = [paragraph(f"Fix: {advice}", 4)] if group[0].fix else []
    return "\n".join([_entry(group, group[0].op), *fix])


def _entry(group: Sequence[Finding | Rewrite], op: str | None = None) -> str:
    nodes = list(dict.fromkeys(entry.node for entry in group if entry.node))
    where = " ".join(filter(None, [op, quote_all(nodes, most=3) if nodes else None]))
    code = click.style(f"[{group[0].code}]", dim=True)
    heading = f"  {one_line(where)} {code}" if where else f"  {code}"
    return f"{heading}\n{_first_of([entry.message for entry in group])}"


def _first_of(texts: list[str]) -> str:
    return paragraph(texts[0] if len(set(texts)) == 1 else f"The first: {texts[0]}", 4)


def runs_with(stage: StageSummary) -> str:
    device = "a GPU" if stage.device == "gpu" else "the CPU"
    return f"{_LIBRARIES.get(stage.backend, stage.backend)}, on {device}"


def share_of_work(stage: StageSummary) -> str:
    """Never 100% for a part, or 0% for something."""
    share = stage.work_share
    text = "under 0.1%" if share < 0.001 else "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"
    return f"{text} of the work"


def _stages(report: Report) -> Iterator[str]:
    if len(report.stages) < 2 and not any(stage.reason for stage in report.stages):
        return
    for index, stage in enumerate(report.stages[:_MOST_ROWS]):
        yield (
            f"  {index}  {runs_with(stage)}: {counted(len(stage.nodes), 'node')}, "
            f"{share_of_work(stage)}"
        )
        if stage.reason:
            yield paragraph(stage.reason, 5)
    if len(report.stages) > _MOST_ROWS:
        yield f"  --json gives {len(report.stages) - _MOST_ROWS} more."


def _placement(placement: Placement) -> Iterator[str]:
    if placement.int8_work_share:
        yield f"  {placement.int8_work_share:.1%} of the work is in INT8."
    if placement.policy == "gpu" or not placement.nodes:
        return
    on_gpu: dict[str, list[str]] = {}
    for name, node in placement.nodes.items():
        if node.device == "gpu":
            on_gpu.setdefault(_PARTICULARS.sub("", node.reason), []).append(name)
    status = "Confirmed" if placement.confirmed else "Predicted"
    yield (
        f"  {status} for {placement.policy}: {placement.dla_work_share:.1%} of the work on the "
        f"DLA, in {counted(placement.dla_subgraphs, 'subgraph')}."
    )
    for names in sorted(on_gpu.values(), key=len, reverse=True)[:_MOST_ROWS]:
        reason = _first_of([placement.nodes[name].reason for name in names])
        yield f"  On the GPU: {quote_all(names, most=3)}\n{reason}"
    if len(on_gpu) > _MOST_ROWS:
        yield f"  --json gives {len(on_gpu) - _MOST_ROWS} more reasons."


def _ports(ports: list[Port], report: Report) -> list[str]:
    profiles = report.profiles if ports is report.inputs else []
    rows = [
        (
            port.name,
            port.datatype or "?",
            "unknown rank" if port.shape is None else format_shape(port.shape),
            "; ".join(filter(None, (_range(port, profile.get(port.name)) for profile in profiles))),
            "optional" if port.optional else "",
        )
        for port in ports[:_MOST_ROWS]
    ]
    more = [f"  and {len(ports) - _MOST_ROWS} more"] if len(ports) > _MOST_ROWS else []
    return table(rows) + more


def _range(port: Port, bounds: InputRange | None) -> str:
    if bounds is None or (bounds.min == port.shape and not bounds.values):
        return ""
    shown, kind = (bounds.values, "values ") if bounds.values else (bounds, "")
    low, usual, high = ("x".join(map(str, sizes)) for sizes in (shown.min, shown.opt, shown.max))
    return f"{kind}{low}" if low == high else f"{kind}{low} to {high}, usually {usual}"
