"""Accuracy, and what was not compared, as labelled lines for `output.facts`."""

from collections.abc import Sequence

from engines.records.accuracy import Accuracy, percent
from engines.records.verification import Omission, Verification
from engines.text import quote
from service.cli.output import counted

_AGAINST = {"float": "the float form", "live": "the live version"}
_MOST_OMISSIONS = 5


def accuracy_facts(
    accuracy: Sequence[Accuracy],
    not_measured: Sequence[Omission] = (),
    verification: Verification | None = None,
) -> list[tuple[str, str]]:
    """The arguments are the fields of those names in a version's record."""
    omissions = list(verification.not_compared) if verification else []
    texts = [f"{each.what}: {each.reason}" for each in omissions[:_MOST_OMISSIONS]]
    if len(omissions) > _MOST_OMISSIONS:
        texts.append(f"{len(omissions) - _MOST_OMISSIONS} more, which the record lists.")
    texts += [f"{each.what}: {each.reason}" for each in not_measured]
    return [("Accuracy", _sentence(each)) for each in accuracy] + [
        ("Not compared", text) for text in texts
    ]


def _sentence(accuracy: Accuracy) -> str:
    text = (
        f"{percent(accuracy.agreement)} agreement ({accuracy.measure}) with "
        f"{_AGAINST[accuracy.against]}, on {counted(accuracy.rows, 'row')} of "
    )
    text += "samples" if accuracy.inputs == "sample" else "generated inputs"
    if len(accuracy.outputs) > 1:
        text += f", lowest for {quote(accuracy.worst_output)}"
    if accuracy.inputs == "generated":
        text += ". That says little about real ones; give --sample."
    return text
