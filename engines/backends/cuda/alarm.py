"""How a guard's complaint travels: in the name of the node that fails, which the error cites."""

import re

ALARM = "tensorgate refuses <{}>"
_CITED = re.compile("running Reshape node. Name:'" + ALARM.format("(.*)") + r"\S*' Status", re.S)


def complaint_in(message: str) -> str | None:
    return match[1] if (match := _CITED.search(message)) else None
