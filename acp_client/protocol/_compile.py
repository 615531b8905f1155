"""Compiles a shape into straight-line code for payloads that have nothing wrong with them.

A compiled function returns just what `_read.read` would, or raises: it salvages nothing and
explains nothing. Its source comes from the generated layouts alone, never from a payload.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import count
from typing import Any

from ..base.markers import Unknown
from ._read import read
from ._shapes import Field, Shape, expand, home, layout

Decoder = Callable[[Any], Any]

_MISFITS = {
    "str": "type({0}) is not str",
    "bool": "type({0}) is not bool",
    "int": "type({0}) is not int",
    "uint": "type({0}) is not int or {0} < 0",
    "float": "type({0}) is not float and type({0}) is not int",
    ("map", "any"): "type({0}) is not dict",
}


class Branches(dict[str, Decoder]):
    """The decoder for each tag of a union, compiled on first use. Unknown tags are not kept."""

    def __init__(self, union: Shape) -> None:
        tagged: Any = expand(union)
        self._shapes: dict[str, Shape] = dict(tagged[3:])

    def __missing__(self, tag: object) -> Decoder:
        if not isinstance(tag, str):
            raise KeyError("a tag is a string")
        if tag not in self._shapes:
            return Unknown
        decoder = self[tag] = compiled(self._shapes[tag])
        return decoder


@cache
def compiled(shape: Shape) -> Decoder:
    source = _Source(shape)
    lines = ["def decode(raw):", *_indent([*source.convert(shape, "raw"), "return raw"])]
    exec(compile("\n".join(lines), f"<decoder of {shape}>", "exec"), source.scope)
    decoder: Decoder = source.scope["decode"]
    return decoder


def _indent(lines: Iterable[str]) -> list[str]:
    return [f" {line}" for line in lines]


class _Source:
    """The lines of one function, and the globals that they need."""

    def __init__(self, shape: Shape) -> None:
        self.scope: dict[str, Any] = {"read": read}
        self._numbers = count()
        self._home = home(shape)

    def convert(self, shape: Shape, var: str) -> Iterator[str]:
        """Lines that replace the raw value in `var` with the decoded one."""
        if shape in _MISFITS:
            yield f"if {_MISFITS[shape].format(var)}: raise TypeError"
        elif self._inlines(shape):
            yield from self._model(shape, var)
        elif home(shape):
            yield f"{var} = {self._on_demand(shape)}({var})"
        elif shape != "any":
            yield from self._container(expand(shape), var)

    def _container(self, shape: Shape, var: str) -> Iterator[str]:
        match shape:
            case ("list", item):
                items, each = self._name(), self._name()
                yield f"if type({var}) is not list: raise TypeError"
                yield f"{items} = []"
                yield f"for {each} in {var}:"
                yield from _indent([*self.convert(item, each), f"{items}.append({each})"])
                yield f"{var} = {items}"
            case ("keyed", *pairs):
                for index, (key, branch) in enumerate(pairs[:-1]):
                    yield f"{'elif' if index else 'if'} {key!r} in {var}:"
                    yield from _indent(self.convert(branch, var))
                yield "else:"
                yield from _indent(self.convert(pairs[-1][1], var))
            case ("tagged", key, None, (tag, first), *_):
                dispatch = f"{var} = {self._bind(Branches(shape))}[{var}[{key!r}]]({var})"
                if self._inlines(first):
                    yield f"if {var}[{key!r}] == {tag!r}:"
                    yield from _indent(self._model(first, var))
                    yield f"else: {dispatch}"
                else:
                    yield dispatch
            case _:
                yield f"{var} = read({shape!r}, {var}, '')"

    def _inlines(self, shape: Shape) -> bool:
        """Inlining saves a call, but must not build a module that may never be needed."""
        return shape == "TextContent" or (self._home is not None and home(shape) == self._home)

    def _model(self, shape: Shape, var: str) -> Iterator[str]:
        # Filling the slots directly takes a third of the time of a call with keywords.
        cls, _, fields = layout(shape)
        model = self._name()
        yield f"{model} = {self._bind(partial(object.__new__, cls))}()"
        # Only an object can be indexed by a string, so a required key checks the type as well.
        if not any("required" in field.flags for field in fields):
            yield f"if type({var}) is not dict: raise TypeError"
        for field in fields:
            yield from self._field(field, var, f"{model}.{field.name}")
        yield f"{var} = {model}"

    def _field(self, field: Field, parent: str, slot: str) -> Iterator[str]:
        var = self._name()
        fetch = f"{var} = {parent}[{field.key!r}]"
        store = [*self.convert(field.shape, var), f"{slot} = {var}"]
        if field.factory in (list, dict):
            default = repr(field.fallback())
        elif field.factory:
            default = f"{self._bind(field.factory)}()"
        else:
            default = "None" if field.default is None else self._bind(field.default)
        if len(store) > 1 and ("nullable" in field.flags or "required" not in field.flags):
            null = "None" if "nullable" in field.flags else default
            store = [f"if {var} is None: {slot} = {null}", "else:", *_indent(store)]
        if "required" in field.flags:
            yield from (fetch, *store)
        else:
            yield f"if {field.key!r} in {parent}:"
            yield from _indent([fetch, *store])
            yield f"else: {slot} = {default}"

    def _on_demand(self, shape: Shape) -> str:
        def first_call(raw: Any) -> Any:
            decoder = self.scope[name] = compiled(shape)
            return decoder(raw)

        name = self._bind(first_call)
        return name

    def _bind(self, value: object) -> str:
        name = self._name()
        self.scope[name] = value
        return name

    def _name(self) -> str:
        return f"v{next(self._numbers)}"
