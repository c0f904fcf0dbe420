"""Looks up what is registered for an operator at an opset: a rule, or a kernel."""

from typing import Generic, TypeVar

from engines.operators.traits import full_name

Entry = TypeVar("Entry")
# The `since` of an entry for all the operators of a trait. An operator's own entries take over.
BY_TRAIT = 0


class OpsetTable(Generic[Entry]):
    """Each entry serves its operator from the opset `since` until a later entry takes over.

    An operator is given by its type and its domain, or by its full name alone.
    """

    def __init__(self) -> None:
        self._entries: dict[str, dict[int, Entry]] = {}

    def add(self, entry: Entry, *op_types: str, since: int = 1, domain: str = "") -> None:
        for op_type in op_types:
            versions = self._entries.setdefault(full_name(op_type, domain), {})
            if since in versions:
                raise ValueError(f"{op_type} already has an entry since opset {since}.")
            versions[since] = entry

    def find(self, op_type: str, opset: int, domain: str = "") -> Entry | None:
        """The entry with the highest `since` that is not above `opset`."""
        versions = self._entries.get(full_name(op_type, domain), {})
        since = max((version for version in versions if version <= opset), default=None)
        return None if since is None else versions[since]
