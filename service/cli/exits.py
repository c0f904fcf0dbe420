"""How a command ends: with its status, and after a mistake with one sentence."""

import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import click

from engines.errors import BadOptions, EngineError, UnreadableModel
from engines.text import printable, quote
from service.cli.flags import Command
from service.errors import CannotStart, ServiceError

NO, WRONG_CALL = 1, 2
INTERRUPTED, BROKEN_PIPE = 128 + signal.SIGINT, 128 + signal.SIGPIPE
_WRONG_CALLS = BadOptions, UnreadableModel, CannotStart, ServiceError


class Failure(Exception):
    """A command cannot go on. The message is a whole sentence."""

    def __init__(self, message: str, status: int = WRONG_CALL) -> None:
        super().__init__(message)
        self.status = status


class Commands(click.Group):
    """A group whose commands all end in the same ways."""

    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of use, not of the alphabet.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
            ctx.color = False
        with _finishing():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _finishing():
            return super().invoke(ctx)


@contextmanager
def _finishing() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        sys.exit(BROKEN_PIPE)
    except (KeyboardInterrupt, click.Abort):
        _fail("Interrupted.", INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        hint = f"\nTry '{error.ctx.command_path} --help'." if error.ctx else ""
        _fail(error.format_message(), WRONG_CALL, hint)
    except Failure as error:
        _fail(str(error), error.status)
    except _WRONG_CALLS as error:
        _fail(str(error), WRONG_CALL)
    except EngineError as error:
        traceback = getattr(error, "traceback", None)  # Of a bug in a child.
        _fail(str(error), NO, f"\n{traceback}" if traceback else "")
    except OSError as error:
        where = f"{quote(error.filename)}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}.", WRONG_CALL)
    except MemoryError:
        _fail("This machine ran out of memory.", NO)


def _fail(message: str, status: int, more: str = "") -> NoReturn:
    with suppress(OSError):
        click.echo(printable(f"Error: {message}{more}"), err=True)
        if "--json" in sys.argv[1:]:  # The flags may not have been parsed.
            click.echo(json.dumps({"error": message}))
    sys.exit(status)
