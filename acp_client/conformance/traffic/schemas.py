"""Validates raw messages strictly against the protocol's schemas, with the unstable additions.

A union's branch is chosen by its tag before anything is validated, so a known tag with a bad body
cannot slip through a catch-all, and a problem is named at its field. jsonschema then judges each
value. It is slow, so an answer is reused for every message of the same shape.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ...errors import ConfigError
from ...protocol import wire
from ...protocol.raw import Raw, obj, show
from .events import Event
from .fields import Path
from .transcript import Transcript, body_version

if TYPE_CHECKING:
    from jsonschema import ValidationError

_LOCAL = {"type", "const", "enum", "required", "pattern", "not", "if", "then", "else"}
_LOCAL |= {"minimum", "maximum", "minItems", "minLength", "maxLength"}
_OPAQUE = frozenset(("_meta", "rawInput", "rawOutput", "data"))
_DEEPEST = 16  # below every protocol type, so only free-form values are cut off
_MOST_SHAPES = 10_000


class Problem(NamedTuple):
    kind: Literal["invalid", "stray", "unlisted"]
    """Against the schema; a field that it lacks; or a value that only an open union takes."""
    path: Path
    text: str


def require_jsonschema() -> None:
    try:
        import jsonschema  # noqa: F401
    except ImportError:
        raise ConfigError(
            "Checking an agent needs jsonschema: pip install 'acp-client-sdk[conformance]'"
        ) from None


class Validated:
    """The inbound messages by subject, and the problems of those that have any.

    A subject is a method, a method followed by ` result`, or an update's kind.
    """

    def __init__(self, transcript: Transcript) -> None:
        self.subjects: dict[str, list[Event]] = defaultdict(list)
        self.problems: dict[Event, tuple[Problem, ...]] = {}
        for event in transcript.received:
            message, version = event.message, transcript.version
            if event.form != "response":
                subject, value = event.kind or event.method, message.get("params")
                if event.method == "initialize":
                    version, value = _own_version(obj(value))
                name = _definition(version, event.method, event.form)
            elif "result" in message and message.get("error") is None:
                subject, value = f"{event.method} result", message["result"]
                if event.method == "initialize":
                    version = body_version(obj(value))
                name = _definition(version, event.method, event.form)
            else:
                continue
            if name is not None:
                self.subjects[subject].append(event)
                # The official SDKs read a null result as an empty one, and some send it.
                if found := _schema(version).problems(name, {} if value is None else value):
                    self.problems[event] = found


def _own_version(hello: Raw) -> tuple[int, Raw]:
    """A client that does not know the agent's version yet may send the fields of both."""
    asked = hello.get("protocolVersion")
    version = 2 if type(asked) is int and asked >= 2 else 1
    others = ("info", "capabilities") if version == 1 else ("clientInfo", "clientCapabilities")
    return version, {key: value for key, value in hello.items() if key not in others}


@cache
def update_kinds(version: int) -> frozenset[str]:
    branches = _branches(wire.schema(version, True)["$defs"]["SessionUpdate"])
    return frozenset(tag for branch in branches for _, tag in _tags(branch))


@lru_cache(1024)
def _definition(version: int, method: str, form: str) -> str | None:
    part: Literal["params", "result"] = "result" if form == "response" else "params"
    return wire.definition(version, method, part, True, notification=form == "notification")


@cache
def _schema(version: int) -> _Schema:
    return _Schema(wire.schema(version, True))


class _Schema:
    def __init__(self, root: Raw) -> None:
        from jsonschema import Draft202012Validator

        self._definitions: Raw = root["$defs"]
        self._validator = Draft202012Validator(root)
        self._validators: dict[int, Any] = {}
        self._answers: dict[Hashable, tuple[Problem, ...]] = {}
        self._telling = frozenset(
            key
            for definition in self._definitions.values()
            for key, field in _fields(definition)
            if self._constrains_text(field)
        )

    def problems(self, name: str, value: Any) -> tuple[Problem, ...]:
        key = (name, self._shape(value, "", 0))
        found = self._answers.get(key)
        if found is None:
            if len(self._answers) >= _MOST_SHAPES:
                self._answers.clear()
            found = self._answers[key] = tuple(self._check([self._definitions[name]], value, ()))
        return found

    def _shape(self, value: Any, key: str, depth: int) -> Hashable:
        """Reduce a value to all that the schema can tell apart."""
        kind = type(value)
        if kind is str:
            return str(value) if key in self._telling else value != ""
        if key in _OPAQUE or depth > _DEEPEST:
            return kind.__name__, None
        if kind is dict:
            return tuple([(k, self._shape(v, k, depth + 1)) for k, v in value.items()])
        if kind is list:
            return frozenset(self._firsts(value, key, depth + 1).items())
        if kind in (int, float):
            return "number", value % 1 == 0, value < 0, value < 1, value > 100, value > 65535
        return kind.__name__, None

    def _firsts(self, values: list[Any], key: str, depth: int) -> dict[Hashable, int]:
        """Give the position of the first item of each shape. The others have the same problems."""
        firsts: dict[Hashable, int] = {}
        for position, item in enumerate(values):
            firsts.setdefault(self._shape(item, key, depth), position)
        return firsts

    def _constrains_text(self, schema: Raw) -> bool:
        if "$ref" in schema:
            return self._constrains_text(self._target(schema))
        inner = [*schema.get("allOf", ()), *_branches(schema), obj(schema.get("items"))]
        return bool(schema.keys() & {"const", "enum", "pattern", "maxLength"}) or any(
            self._constrains_text(part) for part in inner if part
        )

    def _target(self, schema: Raw) -> Raw:
        reference = schema["$ref"]
        if reference.startswith("#/$defs/"):
            target: Raw = self._definitions
            for key in reference.split("/")[2:]:
                target = target[key]
            return target
        return {}

    def _check(self, schemas: list[Raw], value: Any, path: Path) -> Iterator[Problem]:
        parts: list[Raw] = []
        for schema in schemas:
            if value is None and schema.get("x-deserialize-default-on-null"):
                return
            for problem in self._narrow(schema, value, path, parts):
                yield problem
                if problem.kind == "invalid":
                    return
        for part in parts:
            for error in self._errors(part, value):
                yield _explained(error, path)
                return
        if type(value) is list:
            if of_items := [part["items"] for part in parts if obj(part.get("items"))]:
                key = next((step for step in reversed(path) if isinstance(step, str)), "")
                for position in self._firsts(value, key, 0).values():
                    yield from self._check(of_items, value[position], (*path, position))
        elif type(value) is dict:
            yield from self._check_fields(parts, value, path)

    def _check_fields(self, parts: list[Raw], value: Raw, path: Path) -> Iterator[Problem]:
        rest = [part["additionalProperties"] for part in parts if "additionalProperties" in part]
        closed = not rest and any("properties" in part for part in parts)
        closed &= not any("not" in part for part in parts)
        for key, field in value.items():
            known = [p["properties"][key] for p in parts if key in p.get("properties", ())]
            inner = (*path, key)
            if known or rest:
                yield from self._check([obj(each) for each in known or rest], field, inner)
            elif closed and key != "_meta":
                yield Problem("stray", inner, "is not a field of the protocol")

    def _narrow(self, schema: Raw, value: Any, path: Path, parts: list[Raw]) -> Iterator[Problem]:
        """Add to `parts` each schema that applies to `value` itself."""
        parts.append(schema)
        inner = [self._target(schema)] if "$ref" in schema else []
        inner += schema.get("allOf", ())
        if branches := _branches(schema):
            chosen, problem = self._choose(branches, value, path)
            inner.append(chosen)
            if problem:
                yield problem
        for part in inner:
            yield from self._narrow(part, value, path, parts)

    def _choose(self, branches: list[Raw], value: Any, path: Path) -> tuple[Raw, Problem | None]:
        named, rest, label, given = [], [], path, value
        for branch in branches:
            if "const" in branch:
                named.append(branch["const"])
                if type(value) is type(branch["const"]) and value == branch["const"]:
                    return branch, None
            elif tags := _tags(branch):
                key, tag = tags[0]
                named.append(tag)
                label, given = (*path, key), obj(value).get(key)
                if given == tag:
                    return branch, None
            elif branch.get("type") != "null" or value is None:
                rest.append(branch)
        if not rest and label != path and type(value) is not dict:
            return {}, Problem("invalid", path, "must be of type object")
        if not rest:
            choices = ", ".join(map(str, named[:8])) + (", ..." if len(named) > 8 else "")
            return {}, Problem("invalid", label, f"must be one of {choices}")

        def faults(branch: Raw) -> tuple[bool, int]:
            found = [p for p in self._check([branch], value, ()) if p.kind == "invalid"]
            return any(not p.path for p in found), len(found)

        unlisted = None
        if named and type(given) is str and not given.startswith("_") and type(named[0]) is str:
            unlisted = Problem("unlisted", label, f"is {show(given)}, which the protocol lacks")
        return min(rest, key=faults) if len(rest) > 1 else rest[0], unlisted

    def _errors(self, part: Raw, value: Any) -> Iterator[ValidationError]:
        if id(part) not in self._validators:
            local = {key: rule for key, rule in part.items() if key in _LOCAL}
            # Holding on to `part` keeps its id from being reused.
            self._validators[id(part)] = part, self._validator.evolve(schema=local)
        yield from self._validators[id(part)][1].iter_errors(value)


def _branches(schema: Raw) -> list[Raw]:
    return [*schema.get("oneOf", ()), *schema.get("anyOf", ())]


def _tags(branch: Raw) -> list[tuple[str, Any]]:
    fields = branch.get("properties", {})
    return [(key, field["const"]) for key, field in fields.items() if "const" in obj(field)]


def _fields(schema: Raw) -> Iterator[tuple[str, Raw]]:
    for key, field in schema.get("properties", {}).items():
        yield key, obj(field)
    for part in (*schema.get("allOf", ()), *_branches(schema)):
        yield from _fields(part)


def _explained(error: ValidationError, path: Path) -> Problem:
    """Say what is wrong without quoting the value, which differs among messages of one shape."""
    wanted: Any = error.validator_value
    if error.validator == "required":
        first, *rest = [key for key in wanted if key not in obj(error.instance)]
        path, text = (*path, first), "is missing" + "".join(f", and so is {key}" for key in rest)
    elif error.validator == "type":
        text = "must be of type " + (wanted if isinstance(wanted, str) else " or ".join(wanted))
    elif isinstance(wanted, dict | list):
        text = f"breaks the schema's `{error.validator}` constraint"
    else:
        text = f"breaks the schema's `{error.validator}: {wanted}`"
    return Problem("invalid", path, text)
