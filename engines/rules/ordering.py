"""Proves one dim no smaller than another, and builds `min`, `max` and `broadcast` on that."""

from collections.abc import Callable, Iterable, Mapping

from engines.rules.dims import Atom, Call, Dim, Expr, bounds, product, symbols_of, terms_of

_MOST_CASE_SPLITS = 3
_MOST_ARGUMENTS = 6


def at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` is proved. False means only that no proof was found."""
    return a == b or _never_negative(a - b if b else a, _MOST_CASE_SPLITS)


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims, lambda a, b: at_least(b, a))


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims, at_least)


def broadcast(*dims: Dim) -> Dim:
    """The size that these stretch to, given that they can: `n` with 5 is 5, with `m` neither."""
    sizes = [dim for dim in _flatten("broadcast", dims) if dim != 1]
    for size in sizes:
        if isinstance(size, int):
            return size
    sizes = [size for size in sizes if not any(cap_of(size, other) for other in sizes)]
    return _call("broadcast", sizes) if sizes else 1


def substitute(dim: Dim, sizes: Mapping[str, int]) -> Dim:
    """The same size, with numbers for some of its symbols."""
    if symbols_of(dim).isdisjoint(sizes):
        return dim

    def replaced(atom: Atom) -> Dim:
        if not isinstance(atom, Call):
            return sizes.get(atom.text, atom.as_dim())
        arguments = [substitute(argument, sizes) for argument in atom.arguments]
        if atom.function == "//":
            return arguments[0] // arguments[1]
        return {"min": minimum, "max": maximum, "broadcast": broadcast}[atom.function](*arguments)

    return sum(factor * product(map(replaced, atoms)) for atoms, factor in terms_of(dim).items())


def cap_of(capped: Dim, whole: Dim) -> int | None:
    """The positive `c` for which `capped` is `min(whole, c)`, as in a slice of a fixed table."""
    arguments = _arguments("min", capped)
    others = [argument for argument in arguments if argument != whole]
    if len(arguments) == 2 and len(others) == 1 and isinstance(others[0], int) and others[0] > 0:
        return others[0]
    return None


def _never_negative(dim: Dim, splits: int) -> bool:
    low, high = bounds(dim)
    if low >= 0 or high < 0 or not splits:
        return low >= 0
    # Intervals cannot see that n - min(n, 5) is never negative, so open up one call.
    for monomial, factor in terms_of(dim).items():
        call = monomial[0] if len(monomial) == 1 else None
        if not isinstance(call, Call):
            continue
        rest = dim - factor * call.as_dim()
        if call.function != "//":
            cases = (_never_negative(rest + factor * x, splits - 1) for x in call.arguments)
            one_is_enough = call.function == ("max" if factor > 0 else "min")
            return any(cases) if one_is_enough else all(cases)
        dividend, divisor = call.arguments
        if isinstance(divisor, int):
            worst = dividend - divisor + 1 if factor > 0 else dividend
            return _never_negative(rest * divisor + factor * worst + divisor - 1, splits - 1)
    return False


def _extreme(function: str, dims: Iterable[Dim], beats: Callable[[Dim, Dim], bool]) -> Dim:
    kept: list[Dim] = []
    for dim in _flatten(function, dims):
        if len(kept) >= _MOST_ARGUMENTS:  # Comparing every pair would grow too slow.
            kept.append(dim)
        elif not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    return _call(function, kept)


def _arguments(function: str, dim: Dim) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.arguments if isinstance(atom, Call) and atom.function == function else (dim,)


def _flatten(function: str, dims: Iterable[Dim]) -> list[Dim]:
    distinct = {argument for dim in dims for argument in _arguments(function, dim)}
    return sorted(distinct, key=lambda dim: (isinstance(dim, int), str(dim)))


def _call(function: str, arguments: list[Dim]) -> Dim:
    return arguments[0] if len(arguments) == 1 else Call(function, arguments).as_dim()
