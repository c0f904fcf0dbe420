"""What the life cycle of versions can answer with."""

from service.errors import ServiceError


class Conflict(ServiceError):
    """The change does not fit the model's present state."""

    status = 409


class RunTimeout(ServiceError):
    status = 504
