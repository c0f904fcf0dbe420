"""A progress bar on a terminal, and nothing where standard error is piped."""

import os
import sys
import threading
from typing import TYPE_CHECKING, Any

from engines.records.progress import Progress
from service.cli.output import one_line

if TYPE_CHECKING:
    from tqdm import tqdm

_TICK_SECONDS = 0.25
_WAITING = "{desc:<9} {elapsed}"
_BAR = "{desc:<9} {percentage:3.0f}% |{bar:20}| "
_BUILDING = _BAR + "{elapsed}{postfix}"
_SENDING = _BAR + "{n_fmt}B of {total_fmt}B, {rate_fmt}, {remaining} left"


class ProgressLine:
    """One line that shows the present stage, and is gone at the end."""

    def __init__(self) -> None:
        self._is_shown = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bar: tqdm[Any] | None = None
        self._lock, self._done = threading.RLock(), threading.Event()

    def __enter__(self) -> "ProgressLine":
        if self._is_shown:
            threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._clear()

    def sent(self, done: int, total: int) -> None:
        if done == total:
            self.show("reading")
        elif bar := self._stage("Uploading", _SENDING, total=total, unit="B", unit_scale=True):
            bar.update(done - bar.n)

    def show(self, state: str, progress: Progress | None = None) -> None:
        if not progress:
            self._stage(state.capitalize(), _WAITING, total=1)
        elif bar := self._stage(state.capitalize(), _BUILDING, total=progress.total or 1):
            bar.set_postfix_str(one_line(progress.phase), refresh=False)
            bar.update(progress.done - bar.n)

    def _stage(self, title: str, layout: str, **details: Any) -> "tqdm[Any] | None":
        if self._is_shown and not (
            self._bar and (self._bar.desc, self._bar.bar_format) == (title, layout)
        ):
            from tqdm import tqdm  # Slow to import, and most checks show no progress.

            tqdm.set_lock(self._lock)
            self._clear()
            # A terminal that does not know its size says 0, on which tqdm would draw nothing.
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            self._bar = tqdm(
                desc=title, bar_format=layout, leave=False, ncols=columns - 1, nrows=2, **details
            )
        return self._bar

    def _clear(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.close()
            self._bar = None

    def _tick(self) -> None:
        """Keep the clock running through a stage that reports nothing."""
        while not self._done.wait(_TICK_SECONDS):
            with self._lock:
                if self._bar:
                    self._bar.refresh()
