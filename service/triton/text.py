"""Reads protobuf's text format with no schema.

Protobuf's own parser (7.37) cannot name the fields that it skips, and fails on an unknown
`field [ {...} ]`, which is how Triton's manual writes lists. Triton's messages also cannot be
imported without grpcio. So only the tokenizer is used.
"""

from contextlib import suppress
from typing import Any

from google.protobuf.text_format import ParseError, Tokenizer

from engines.text import quote

_MOST_DEPTH = 32
_CLOSERS = {"{": "}", "<": ">"}

# Text does not show whether a field repeats, so each has a list of values.
Message = dict[str, list[Any]]


def parse_text(lines: list[str]) -> Message:
    """Raises ValueError, with the line and the column."""
    return _message(Tokenizer(lines), "", 0)


def _message(tokens: Tokenizer, closer: str, depth: int) -> Message:
    if depth > _MOST_DEPTH:
        raise _expected(tokens, f"at most {_MOST_DEPTH} levels of nesting")
    message: Message = {}
    while not tokens.TryConsume(closer):
        if not tokens.token.isidentifier():
            raise _expected(tokens, f"a field or {closer}" if closer else "a field")
        values = message.setdefault(tokens.ConsumeIdentifier(), [])
        if not tokens.TryConsume(":") and tokens.token not in ("[", *_CLOSERS):
            raise _expected(tokens, "a colon")
        values += _list(tokens, depth) if tokens.TryConsume("[") else [_value(tokens, depth)]
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    return message


def _list(tokens: Tokenizer, depth: int) -> list[Any]:
    values = []
    while not tokens.TryConsume("]"):
        values.append(_value(tokens, depth))
        if not tokens.TryConsume(",") and not tokens.LookingAt("]"):
            raise _expected(tokens, "a comma or ]")
    return values


def _value(tokens: Tokenizer, depth: int) -> Any:
    if closer := _CLOSERS.get(tokens.token):
        tokens.NextToken()
        return _message(tokens, closer, depth + 1)
    if tokens.token.startswith(("'", '"')):
        try:
            return tokens.ConsumeString()
        except ParseError:
            raise _expected(tokens, "a string that is closed, with valid escapes") from None
    if tokens.token.isidentifier():
        return tokens.ConsumeIdentifier()
    for consume in tokens.ConsumeInteger, tokens.ConsumeFloat:
        with suppress(ParseError):
            return consume()
    raise _expected(tokens, "a value")


def _expected(tokens: Tokenizer, what: str) -> ValueError:
    place = tokens.ParseError("")  # type: ignore[arg-type]  # The stubs are wrong.
    found = quote(tokens.token) if tokens.token else "the end of the file"
    return ValueError(
        f"line {place.GetLine()}, column {place.GetColumn()}: expected {what}, but got {found}"
    )
