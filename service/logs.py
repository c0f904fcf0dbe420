"""Structured logs: one JSON object a line, on standard error."""

import json
import logging
from datetime import datetime, timezone
from typing import Any

_logger = logging.getLogger("tensorgate")


def event(name: str, level: int = logging.INFO, /, **fields: Any) -> None:
    _logger.log(level, name, extra={"fields": fields})


def bug(name: str, error: BaseException, /, **fields: Any) -> None:
    """Log an error that nobody expected, with its traceback."""
    _logger.error(name, exc_info=error, extra={"fields": fields})


def configure(level: str, **constants: Any) -> None:
    """Send our events, and the warnings of every library, through the same format."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(constants))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(level.upper())


class _JsonLines(logging.Formatter):
    def __init__(self, constants: dict[str, Any]) -> None:
        super().__init__()
        self._constants = constants

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc)
        entry = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **self._constants,
            **getattr(record, "fields", {"logger": record.name}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        # All ASCII, so that no name in a model can forge a line or drive a terminal.
        return json.dumps(entry, default=str)
