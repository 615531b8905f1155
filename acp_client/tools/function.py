"""One function as a tool: how it is described, and how JSON becomes its arguments. No I/O."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable, Collection
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated, Any

import orjson

from .. import models
from ..protocol.convert import encode
from ..protocol.raw import Raw
from ..typed.shape import Misfit, Schema, Shape, shape_of_type, to_json

# Models take 64 characters, and agents put the server's name in front.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,48}")
_ADDED_BY_GEMINI = "wait_for_previous"


class Tool:
    """Making one raises `TypeError` if the function cannot be a tool."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"A tool must be a function, not {function!r}.")
        self.function = function
        source: Any = function
        bound: dict[str, object] = {}
        while isinstance(source, functools.partial):
            source, bound = source.func, source.keywords | bound
        name = getattr(function, "__name__", getattr(source, "__name__", type(source).__name__))
        if not _NAME.fullmatch(name):
            raise TypeError(
                f"{name!r} cannot name a tool, which takes up to 48 of a-z, A-Z, 0-9, _ and -. "
                "Rename the function, or set its __name__."
            )
        self.name: str = name
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise TypeError(f"The tool {name} is a generator. It must return its result.")
        self.is_async = any(map(inspect.iscoroutinefunction, (source, type(source).__call__)))
        # What a partial has bound is the user's choice, which the model must not see or change.
        self._parameters = {
            key: each
            for key, each in inspect.signature(function).parameters.items()
            if key not in bound
        }
        self._shapes = {key: self._shape(each, source) for key, each in self._parameters.items()}
        self.listing = self._describe(inspect.getdoc(source) or "")

    def bind(self, arguments: object) -> functools.partial[Any]:
        """Return the call to make, or raise `Misfit` with all that is wrong with the arguments."""
        if not isinstance(arguments, dict):
            raise Misfit("The arguments must be an object.")
        known = (*self._parameters, _ADDED_BY_GEMINI)
        faults = [f"{key}: there is no such argument" for key in arguments if key not in known]
        args, keywords = [], {}
        for key, parameter in self._parameters.items():
            value = parameter.default
            if key in arguments:
                try:
                    value = self._shapes[key].read(arguments[key])
                except Misfit as misfit:
                    # Some models send null for each argument that they mean to leave out.
                    if arguments[key] is not None or value is parameter.empty:
                        faults += [_placed(key, fault) for fault in misfit.faults]
            elif value is parameter.empty:
                faults.append(f"{key}: it is required")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                args.append(value)
            elif value is not parameter.default:
                keywords[key] = value
        if faults:
            raise Misfit(*faults)
        return functools.partial(self.function, *args, **keywords)

    def _shape(self, parameter: inspect.Parameter, source: Any) -> Shape:
        where = f"The parameter {parameter.name!r} of the tool {self.name}"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{where} takes any number of arguments. Name each one.")
        if type(parameter.default).__module__.startswith("pydantic.fields"):
            raise TypeError(f"{where} has a Field for its default. Put that in Annotated[...].")
        if parameter.annotation is parameter.empty:
            return shape_of_type(Any)
        try:
            annotation = _resolved(parameter.annotation, source)
            shape = shape_of_type(annotation)
        except Exception as error:
            raise TypeError(f"{where} has an unsupported annotation. {error}") from None
        notes = typing.get_args(annotation) if typing.get_origin(annotation) is Annotated else ()
        for note in notes:
            if isinstance(note, str):
                shape.schema["description"] = note
        return shape

    def _describe(self, doc: str) -> Raw:
        properties: Schema = {}
        definitions: Schema = {}
        for key, parameter in self._parameters.items():
            schema = properties[key] = dict(self._shapes[key].schema)
            definitions |= schema.pop("$defs", {})
            if note := _note_on(key, doc):
                schema["description"] = note
            # A string is left out, since `token: str = os.environ[...]` would give a secret away.
            default = parameter.default
            if isinstance(default, bool | int | float) or (
                isinstance(default, str) and "enum" in schema
            ):
                with suppress(ValueError):
                    schema["default"] = orjson.loads(to_json(default))
        required = [key for key, each in self._parameters.items() if each.default is each.empty]
        schema = {"type": "object", "properties": properties, "required": required}
        schema["additionalProperties"] = False
        if definitions:
            schema["$defs"] = definitions
        return {"name": self.name, "description": doc or self.name, "inputSchema": schema}


def tools_from(functions: Collection[Callable[..., Any]]) -> dict[str, Tool]:
    if isinstance(functions, str) or not isinstance(functions, Collection):
        raise TypeError(f"tools must be a list of functions, not {type(functions).__name__}.")
    tools: dict[str, Tool] = {}
    for tool in map(Tool, functions):
        if tools.setdefault(tool.name, tool).function != tool.function:
            raise ValueError(f"Two tools are called {tool.name}. Set the __name__ of one.")
    return tools


def success(value: object) -> Raw:
    """Return a function's result as MCP has it. Raise `TypeError` if there is no JSON for it."""
    if isinstance(value, models.ImageContent | models.AudioContent):
        return {"content": [encode(value)]}
    return _text(value if isinstance(value, str) else to_json(value))


def failure(text: str) -> Raw:
    return {**_text(text), "isError": True}


def _text(text: str) -> Raw:
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # a file's name may hold lone surrogates
    return {"content": [{"type": "text", "text": text}]}


def _placed(key: str, fault: str) -> str:
    return key + fault[1:] if fault.startswith("$") else f"{key}: {fault}"


def _resolved(annotation: object, source: Any) -> Any:
    """Evaluate one annotation, so that the others, and the return's, need not be importable."""
    source = inspect.unwrap(source)
    names = getattr(source, "__globals__", None) or vars(sys.modules[source.__module__])
    holder: Any = SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, names, include_extras=True)["it"]


def _note_on(key: str, doc: str) -> str:
    """Find what a docstring in the style of Google, Sphinx or NumPy says of a parameter."""
    head = rf"(?::param (?:\S+ )?{key}:|{key}(?: \(.*?\))?:|{key} : .*)"
    found = re.search(rf"(?m)^( *){head}(.*(?:\n\1 +\S.*)*)", doc)
    return " ".join(found[2].split()) if found else ""
