"""RNN, GRU and LSTM, of which `onnx.reference` ignores the lengths and most attributes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from engines.datatypes import Array
from engines.reference.kernels.arithmetic import matmul
from engines.reference.kernels.registry import kernel

_Activation = Callable[[Array], Array]
# Each function, with the defaults of the `alpha` and `beta` that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "affine": (lambda x, a, b: a * x + b, (1, 0)),
    "elu": (lambda x, a: np.where(x >= 0, x, a * np.expm1(x)), (1,)),
    "hardsigmoid": (lambda x, a, b: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "leakyrelu": (lambda x, a: np.where(x >= 0, x, a * x), (0.01,)),
    "relu": (lambda x: np.maximum(x, 0), ()),
    "scaledtanh": (lambda x, a, b: a * np.tanh(b * x), (1, 1)),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "tanh": (np.tanh, ()),
    "thresholdedrelu": (lambda x, a: np.where(x > a, x, 0), (1,)),
}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[_Activation]:
    given = iter(alphas), iter(betas)
    for name in names:
        function, defaults = _ACTIVATIONS[name.lower()]
        numbers = [next(each, default) for each, default in zip(given, defaults, strict=False)]
        yield functools.partial(_activate, function, numbers)


def _activate(function: Callable[..., Any], numbers: Sequence[float], x: Array) -> Any:
    return function(x, *numbers)


class _Cell:
    """One direction's weights. Each step takes the input's share of the gates, and the states."""

    def __init__(
        self,
        r: Array,
        bias: Array,
        peepholes: Array,
        functions: Sequence[_Activation],
        clip: float = np.inf,
        input_forget: int = 0,
        linear_before_reset: int = 0,
    ) -> None:
        self._r, self._bias, self._functions = r.T, bias, functions
        self._peepholes, self._clip = peepholes.reshape(3, -1), clip
        self._coupled, self._reset_last = input_forget, linear_before_reset

    def rnn(self, given: Array, h: Array) -> list[Array]:
        return [self._gate(0, given + h @ self._r + self._bias)]

    def gru(self, given: Array, h: Array) -> list[Array]:
        size = h.shape[1]
        own = h @ self._r + self._bias
        update, reset = np.split(self._gate(0, (given + own)[:, :-size]), 2, 1)
        if self._reset_last:
            kept = reset * own[:, -size:]
        else:
            kept = (reset * h) @ self._r[:, -size:] + self._bias[-size:]
        return [(1 - update) * self._gate(1, given[:, -size:] + kept) + update * h]

    def lstm(self, given: Array, h: Array, c: Array) -> list[Array]:
        enter, leave, forget, new = np.split(given + h @ self._r + self._bias, 4, 1)
        enter = self._gate(0, enter + self._peepholes[0] * c)
        forget = 1 - enter if self._coupled else self._gate(0, forget + self._peepholes[2] * c)
        c = forget * c + enter * self._gate(1, new)
        return [self._gate(0, leave + self._peepholes[1] * c) * self._functions[2](c), c]

    def _gate(self, index: int, x: Array) -> Array:
        return self._functions[index](
            x if self._clip == np.inf else x.clip(-self._clip, self._clip)
        )


def _recur(
    step: Callable[..., list[Array]],
    usual: Sequence[str],
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    c: Array | None = None,
    peepholes: Array | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    output_sequence: int = 0,
    guide: Array | None = None,
    **settings: Any,
) -> tuple[Array, ...]:
    """With `guide`, another run's first result, each step starts from that run's hidden state."""
    guide = guide.transpose(1, 2, 0, 3) if layout and guide is not None else guide
    x = x.swapaxes(0, 1) if layout else x
    shape = (len(w), x.shape[1], r.shape[2])
    states = [
        np.zeros(shape, x.dtype) if s is None else (s.swapaxes(0, 1) if layout else s).copy()
        for s in ([h, c] if step is _Cell.lstm else [h])
    ]
    if any(state.shape != shape for state in states):
        raise ValueError(f"it needs states of shape {list(shape)}")
    if lengths is None:
        lengths = np.full(x.shape[1], len(x))
    elif lengths.shape != x.shape[1:2] or not ((lengths >= 1) & (lengths <= len(x))).all():
        raise ValueError(f"it needs one length from 1 to {len(x)} for each sequence")
    bias = np.zeros((len(w), 2 * w.shape[1]), x.dtype) if bias is None else bias
    peepholes = np.zeros((len(w), 3), x.dtype) if peepholes is None else peepholes
    functions = [*_activations(activations or [*usual] * 2, activation_alpha, activation_beta)]
    y = np.zeros((len(x), *shape), x.dtype)
    for way in range(len(w)):
        first, second = np.split(bias[way], 2)
        cell = _Cell(r[way], second, peepholes[way], functions[way * len(usual) :], **settings)
        given = matmul(x, w[way].T) + first
        for time in range(len(x))[:: -1 if way or direction == "reverse" else 1]:
            live = (time < lengths)[:, None]
            after = step(cell, given[time], *(state[way] for state in states))
            for place, result in [(y[time], after[0]), *zip(states, after, strict=True)]:
                np.copyto(place[way], result, where=live)
            if guide is not None:
                np.copyto(states[0][way], guide[time, way], where=live)
    if layout:
        return y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)
    return y, *states


kernel("RNN", since=1)(functools.partial(_recur, _Cell.rnn, ["tanh"]))
kernel("GRU", since=1)(functools.partial(_recur, _Cell.gru, ["sigmoid", "tanh"]))
kernel("LSTM", since=1)(functools.partial(_recur, _Cell.lstm, ["sigmoid", "tanh", "tanh"]))
