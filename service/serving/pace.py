"""What a version's runs have cost, and so where the next should run and how large it may be."""

from engines.resources import usable_cores

SMOOTHING = 0.25
# The hop to a thread and back takes 0.05 to 0.1 ms. With a second core, the loop serves others
# meanwhile. With one, the hop buys only responsiveness, so it must be a small part of the run.
_QUICK_SECONDS = 0.005 if usable_cores() == 1 else 0.0003
# A run this long has earned back its fixed costs. More rows would only delay the first answer.
_LONG_SECONDS = 0.2


class Pace:
    """Sizes are counts of elements, as in `Request.size`."""

    def __init__(self) -> None:
        self.quick_size = 0  # The largest run that has been quick since one was last slow.
        self._seconds_per_element = 0.0

    @property
    def most_elements(self) -> float:
        """The size up to which requests are worth joining."""
        return _LONG_SECONDS / (self._seconds_per_element or 1e-30)

    def note(self, size: int, seconds: float, busy_seconds: float) -> None:
        """`busy_seconds` leaves out the time for which a thread waited for its core."""
        if busy_seconds > _QUICK_SECONDS:
            if size <= self.quick_size:
                self.quick_size = 0
        elif size > self.quick_size:
            self.quick_size = size
        if size:
            known = self._seconds_per_element or seconds / size
            self._seconds_per_element = known + SMOOTHING * (seconds / size - known)
