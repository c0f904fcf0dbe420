"""A verification as text."""

from collections.abc import Sequence

import click

from engines.records.accuracy import Accuracy, percent
from engines.records.verification import Omission, OutputError, Verification
from engines.sandbox.steps import Verified
from engines.text import format_shape
from service.cli.accuracy import accuracy_facts
from service.cli.output import facts, one_line, paragraph, section, stacked, table

_VERDICTS = {True: ("passed", "green"), False: ("failed", "red"), None: ("not compared", "yellow")}


def format_verified(
    file_name: str,
    verified: Verified,
    accuracy: Sequence[Accuracy] = (),
    not_measured: Sequence[Omission] = (),
) -> str:
    blocks = [section("Trace", [f"  {one_line(str(node))}" for node in verified.trace])]
    for verification in filter(None, [verified.verification, verified.rounding]):
        blocks += _blocks(file_name, verification)
    served = f"The {verified.served_graph} graph. {verified.choice}"
    choice = [("Serves here", served)] if verified.choice else []
    lines = facts(choice + accuracy_facts(accuracy, not_measured))
    return stacked(*blocks, "\n".join(lines), *map(_agreements, accuracy))


def _agreements(accuracy: Accuracy) -> str:
    rows = [
        (
            name,
            each.measure,
            percent(each.agreement),
            "" if each.max_abs_error is None else f"{each.max_abs_error:.2g}",
        )
        for name, each in accuracy.outputs.items()
    ]
    return "\n".join(table([("output", "measure", "agreement", "abs error"), *rows]))


def _blocks(file_name: str, verification: Verification) -> list[str]:
    verdict = click.style(*_VERDICTS[verification.passed], bold=True)
    headline = [f"{one_line(file_name)} on {verification.backend}: {verdict}"]
    if verification.reason:
        headline.append(paragraph(verification.reason, 2))
    if limits := verification.tolerances:
        headline.append(
            f"  Judged as {limits.precision}: rtol {limits.rtol:g}, atol {limits.atol:g}"
        )
        headline[-1] += " of each output's scale" if limits.atol_scaled else ""
        headline[-1] += f", cosine {limits.min_cosine:g}." if limits.min_cosine else "."
    errors = [
        _row(name, error) for name, error in (verification.outputs | verification.inner).items()
    ]
    cases = [
        (case.name, ", ".join(f"{name} {format_shape(dims)}" for name, dims in case.shapes.items()))
        for case in verification.cases
    ]
    omissions = [paragraph(f"{each.what}: {each.reason}", 2) for each in verification.not_compared]
    header = ("tensor", "abs error", "rel error", "cosine", "")
    return [
        "\n".join(headline),
        "\n".join(table([header, *errors])) if errors else "",
        section("Inputs", table(cases)),
        section("Not compared", omissions),
    ]


def _row(name: str, error: OutputError) -> tuple[str, ...]:
    sizes = (error.max_abs_error, error.max_rel_error)
    return (
        name,
        *("unbounded" if size is None else f"{size:.2g}" for size in sizes),
        "" if error.cosine is None else f"{error.cosine:.6f}",
        "" if error.passed else "out of tolerance",
    )
