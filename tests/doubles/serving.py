"""A real server on a machine that has the double for its GPU."""

from contextlib import contextmanager

from tests.doubles.control import Double
from tests.servers import Server


@contextmanager
def serving(folder, hardware, *flags):
    gpu = Double.create(folder / "gpu", hardware)
    with Server(folder, *flags, env=gpu.environment()) as server:
        yield server, gpu
    assert gpu.breaches() == []
