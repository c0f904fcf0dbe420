"""Python runs this at its start when the folder is on PYTHONPATH: see `Double.environment`."""

import operator
import os

from tests.doubles.control import VARIABLE, Double

if VARIABLE in os.environ:
    from tests.doubles import provider

    provider.install(Double(os.environ[VARIABLE]).install(setattr, operator.setitem), setattr)
