"""What a client is told of a failure. The log gets what the client should not."""

import logging

from engines.sandbox.parent import ChildBug
from service import logs
from service.errors import Kind, describe


def explain(error: Exception, path: str) -> tuple[Kind, str]:
    if isinstance(error, ChildBug):
        logs.event("request failed", logging.ERROR, path=path[:200], traceback=error.traceback)
        return "bug", str(error)
    if described := describe(error):
        logs.event("request refused", logging.DEBUG, path=path[:200], error=described[1])
        return described
    logs.bug("request failed", error, path=path[:200])
    return "bug", f"The request ran into a bug in tensorgate ({type(error).__name__}); see its log."
