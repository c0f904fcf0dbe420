"""Tells a model's own external-data file from that of another model with the same name.

Nothing ties such a file to its model, so only sizes can tell. A file that is too short is found
when a tensor is read. One that is too long may be padded, or shared with other models.
"""

from dataclasses import dataclass, field
from pathlib import Path

from engines.errors import UnreadableModel
from engines.graph.wire import Span
from engines.text import quote

_MOST_PADDING = 2 << 20  # A huge page.
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class DataFile:
    """A file, and the parts of it that one model reads."""

    path: Path
    location: str
    spans: set[Span] = field(default_factory=set)

    @property
    def end(self) -> int:
        return max(span.offset + span.length for span in self.spans)

    @property
    def is_barely_used(self) -> bool:
        """A model whose weights do not start the file was written with other content in mind."""
        size, starts_it = self.path.stat().st_size, any(span.offset == 0 for span in self.spans)
        return starts_it and self.end < min(size * _LEAST_SHARE, size - _MOST_PADDING)

    def goes_on_with(self, spans: set[Span]) -> bool:
        """Whether these spans, but for the tensors that both models have, come after ours."""
        return min((span.offset for span in spans - self.spans), default=-1) >= self.end

    def is_another_models(self) -> UnreadableModel:
        return UnreadableModel(
            f"The model uses only the first {self.end:,} bytes of {quote(self.location)}, but that "
            f"file has {self.path.stat().st_size:,}, so it seems to be another model's. Take the "
            f"file that was exported with this model. If several models do share it, give this "
            f"one a copy of its part, as head -c {self.end} makes it."
        )
