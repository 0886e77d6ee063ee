"""Turns a config's mapping into a dataclass of options, refusing what it does not understand."""

import dataclasses
import difflib
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

T = TypeVar("T")


def suggestion(given: Any, known: Iterable[Any]) -> str:
    """The end of an error message: the nearest known spelling, or else all of them."""
    spellings = {str(name).lower(): name for name in known}
    close = difflib.get_close_matches(str(given).lower(), spellings, n=1)
    if close:
        return f"did you mean {spellings[close[0]]!r}?"
    return f"expected one of {', '.join(map(repr, spellings.values()))}"


def choose(what: str, given: Any, known: Mapping[Any, T]) -> T:
    if not isinstance(given, typing.Hashable) or given not in known:
        raise ValueError(f"unknown {what} {given!r}; {suggestion(given, known)}")
    return known[given]


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return any(type(value) is type(part) and value == part for part in parts)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is tuple:
        return isinstance(value, list | tuple) and all(_fits(item, parts[0]) for item in value)
    if kind in (int, float):
        number = numbers.Integral if kind is int else numbers.Real
        return isinstance(value, number) and not isinstance(value, bool)
    return isinstance(value, origin or kind)


def _spell(kind: Any) -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_spell, parts))
    if origin is tuple:
        return f"a list of {_spell(parts[0])}"
    return {"Mapping": "a dict", "NoneType": "None"}.get(kind.__name__, str(kind.__name__))


def parse(schema: type[T], given: Mapping[str, Any]) -> T:
    """Build the dataclass `schema` from `given`, checking every name and type."""
    kinds = typing.get_type_hints(schema)
    for name, value in given.items():
        kind = choose("option", name, kinds)
        if not _fits(value, kind):
            raise TypeError(f"{name} is {value!r}; expected {_spell(kind)}")
    for field in dataclasses.fields(typing.cast(Any, schema)):
        if field.name not in given and field.default is dataclasses.MISSING:
            raise TypeError(f"the option {field.name} is required")
    return schema(**{name: tuple(v) if isinstance(v, list) else v for name, v in given.items()})


def require(holds: bool, name: str, value: Any, expected: str) -> None:
    if not holds:
        raise ValueError(f"{name} is {value!r}; expected {expected}")
