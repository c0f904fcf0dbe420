"""RNN, GRU and LSTM."""

from engines.rules.constraints import Relation
from engines.rules.dims import Dim
from engines.rules.operators.common import axes_of, positive
from engines.rules.proxies import Proxy, Slot
from engines.rules.registry import rule
from engines.rules.solver import Solver

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@rule(*_GATES)
def recurrent(
    s: Solver,
    x: Proxy,
    weights: Proxy,
    recurrence: Proxy,
    bias: Proxy | None,
    lengths: Proxy | None,
    hidden: Proxy | None,
    cell: Proxy | None,
    peepholes: Proxy | None,
    out: Proxy,
    outs: list[Proxy],
    *,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> None:
    ways, gates = 2 if direction == "bidirectional" else 1, _GATES[s.node.op_type]
    first, second, features = axes_of(s, x, 3)
    batch, steps = (first, second) if layout else (second, first)
    _not_empty(s, batch, steps)
    width = axes_of(s, recurrence, 3)[2]
    if hidden_size is not None:
        positive(hidden_size=hidden_size)
        s.equals(width, hidden_size, "hidden_size must match the weights")
    s.equals(out.shape, [batch, steps, ways, width] if layout else [steps, ways, batch, width])
    for state in (*outs, hidden, cell):
        if state is not None:
            shape = [batch, ways, width] if layout else [ways, batch, width]
            s.equals(state.shape, shape, "a state must match the batch and the hidden size")
    why = "the weights must match the input, the direction and the hidden size"
    s.equals(weights.shape, [ways, width * gates, features], why)
    s.equals(recurrence.shape, [ways, width * gates, None], why)
    for extra, blocks in (bias, 2 * gates), (peepholes, 3):
        if extra is not None:
            s.equals(extra.shape, [ways, width * blocks], why)
    if lengths is not None:
        s.equals(lengths.shape, [batch], "each row needs one length")


def _not_empty(s: Solver, batch: Slot, steps: Slot) -> None:
    """On these ONNX Runtime ends its process, where it could raise an error."""

    def is_not_empty(size: Dim) -> None:
        s.require_of_symbols("the layer cannot run on an empty input", Relation(size, ">=", 1))

    for axis in {"GRU": (batch, steps), "LSTM": (batch,)}.get(s.node.op_type, ()):
        s.given(axis)(is_not_empty)
