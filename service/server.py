"""Starts the server: one serving process, or a supervisor of several."""

import gc

from service import logs
from service.listening import SharedPort, listen
from service.settings import Settings


def serve(settings: Settings) -> None:
    """Run until a signal. Raises CannotStart."""
    logs.configure(settings.log_level)
    if settings.workers > 1:
        from service.workers.supervisor import supervise

        supervise(settings, SharedPort(settings))
    else:
        with listen(settings) as listener:
            gc.disable()  # Until it listens: collections would add a quarter to the imports.
            from service.workers import process
            from service.workers.team import Alone

            process.run(settings, listener, Alone())
