"""Starts the server: one serving process, or a supervisor of several."""

import gc

from service import logs
from service.listening import SharedPort, listen, reserve_for_grpc
from service.settings import Settings


def serve(settings: Settings) -> None:
    """Run until a signal. Raises CannotStart."""
    logs.configure(settings.log_level)
    if settings.workers > 1:
        from service.workers.supervisor import supervise

        port = SharedPort(settings, settings.port)
        with reserve_for_grpc(settings) as grpc_address:
            supervise(settings, port, grpc_address)
    else:
        with listen(settings) as listener, reserve_for_grpc(settings) as grpc_address:
            gc.disable()  # Until it listens: collections would add a quarter to the imports.
            from service.workers import process
            from service.workers.team import Alone

            process.run(settings, listener, grpc_address, Alone())
