"""A type or a JSON Schema, as a schema to show a model and a check of what the model sends.

msgspec reads annotations, but for those that need pydantic. jsonschema holds a value against a
schema, and is imported only for that or to list a bad value's faults.
"""

from __future__ import annotations

import json
import sys
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from ..base.text import excerpt

try:
    import msgspec
except ImportError:
    raise ImportError(
        'Tools and typed answers need an extra: pip install "acp-client-sdk[tools]"'
    ) from None

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Schema: TypeAlias = dict[str, Any]

_MOST_FAULTS = 20


class Misfit(ValueError):
    """A value does not fit. Each fault is a line for the model, and names its place."""

    def __init__(self, *faults: str) -> None:
        self.faults = [excerpt(fault, 500) for fault in faults[:_MOST_FAULTS]]
        super().__init__("\n".join(f"- {fault}" for fault in self.faults))


@attrs.frozen
class Shape:
    schema: Schema
    read: Callable[[Any], Any]
    """Takes decoded JSON, and returns the checked value or raises `Misfit`."""


def shape_of_schema(given: Mapping[str, Any]) -> Shape:
    """Raise `ValueError` if it is no JSON Schema, or refers to anything outside itself."""
    from jsonschema import SchemaError

    try:
        schema: Schema = json.loads(json.dumps(dict(given), allow_nan=False))
        validator = _validator(schema)
        validator.check_schema(schema)
    except SchemaError as error:
        fault = f"{error.json_path}: {excerpt(error.message, 300)}"
        raise ValueError(f"This is not a valid JSON Schema. {fault}") from None
    except (TypeError, AttributeError) as error:
        raise ValueError(f"This is not a valid JSON Schema: {error}.") from None
    _check_references(schema)

    def read(value: object) -> object:
        if faults := _faults(validator, value):
            raise Misfit(*faults)
        return value

    return Shape(schema, read)


def shape_of_type(annotation: Any) -> Shape:
    """Raise `TypeError` if JSON cannot stand for its values."""
    try:
        if "pydantic" in sys.modules and _needs_pydantic(annotation, set()):
            return _by_pydantic(annotation)
        schema = msgspec.json.schema(annotation, schema_hook=_schema_of_other)
        decoder = msgspec.json.Decoder(annotation, dec_hook=_read_other)
    except Exception as error:
        name = annotation.__name__ if type(annotation) is type else annotation
        raise TypeError(f"{name} cannot be read from JSON: {error}") from None
    return Shape(schema := _inlined(schema), partial(_read, decoder, schema))


def to_json(value: object) -> str:
    """Raise `TypeError` if there is no JSON for it."""
    return msgspec.json.encode(value, enc_hook=_write_other).decode()


def _read(decoder: msgspec.json.Decoder[Any], schema: Schema, value: object) -> Any:
    try:
        return decoder.decode(json.dumps(value))
    except Exception as error:  # a class's own check may raise anything
        raise Misfit(*_faults(_validator(schema), value) or [str(error) or repr(error)]) from None


def _is_path(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, PurePath)


def _schema_of_other(kind: type) -> Schema:
    if not _is_path(kind):
        raise TypeError(f"there is no JSON for {getattr(kind, '__name__', kind)}")
    return {"type": "string"}


def _read_other(kind: type, value: object) -> object:
    return kind(value)


def _write_other(value: Any) -> object:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    raise TypeError(f"there is no JSON for {type(value).__name__}")


def _needs_pydantic(annotation: Any, seen: set[int]) -> bool:
    """msgspec would refuse its models, and pass over its constraints in silence."""
    if id(annotation) in seen:
        return False
    kind = annotation if isinstance(annotation, type) else type(annotation)
    if hasattr(annotation, "__get_pydantic_core_schema__") or kind.__module__.startswith(
        ("pydantic", "annotated_types")
    ):
        return True
    inner = list(typing.get_args(annotation))
    if kind is annotation:
        seen.add(id(annotation))
        with suppress(NameError):  # msgspec says which
            inner += typing.get_type_hints(annotation, include_extras=True).values()
    return hasattr(annotation, "__pydantic_validator__") or any(
        _needs_pydantic(each, seen) for each in inner
    )


def _by_pydantic(annotation: Any) -> Shape:
    import pydantic

    adapter = pydantic.TypeAdapter(annotation)

    def read(value: object) -> Any:
        try:
            return adapter.validate_json(json.dumps(value))
        except pydantic.ValidationError as error:
            faults = [(".".join(["$", *map(str, e["loc"])]), e["msg"]) for e in error.errors()]
            raise Misfit(*(f"{place}: {fault}" for place, fault in faults)) from None
        except Exception as error:
            raise Misfit(repr(error)) from None

    return Shape(_inlined(adapter.json_schema()), read)


def _validator(schema: Schema) -> Validator:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    kind = validators.validator_for(schema, Draft202012Validator)
    # Without a registry of its own, it would fetch a reference from the web.
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)


def _faults(validator: Validator, value: Any) -> list[str]:
    def brief(text: str) -> str:
        # It begins with the value, which may be long, and ends with what is wrong.
        return text if len(text) < 400 else f"{text[:100]} … {text[-250:]}"

    try:
        errors = islice(validator.iter_errors(value), _MOST_FAULTS)
        return [f"{error.json_path}: {brief(error.message)}" for error in errors]
    except RecursionError:
        return ["$: it is nested too deeply"]


def _check_references(schema: Schema) -> None:
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    top = Resource.from_contents(schema, DRAFT202012)
    waiting = [(Registry[Any]().resolver_with_root(top), top)]
    for resolver, resource in waiting:
        waiting += [(resolver.in_subresource(each), each) for each in resource.subresources()]
        if isinstance(resource.contents, dict) and (target := resource.contents.get("$ref")):
            try:
                resolver.lookup(target)
            except Unresolvable:
                raise ValueError(
                    f"The JSON Schema refers to {excerpt(target, 200)}, which is not in it. Put "
                    "that under $defs."
                ) from None


def _inlined(schema: Schema) -> Schema:
    """Some models take no `$ref`, so only a type that holds itself keeps them."""
    known = {f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}

    def inline(part: Any, within: tuple[str, ...]) -> Any:
        if isinstance(part, list):
            return [inline(each, within) for each in part]
        if not isinstance(part, dict):
            return part
        whole = {key: inline(each, within) for key, each in part.items()}
        if "propertyName" in whole:
            whole.pop("mapping", None)  # of a discriminator, and full of references
        if (target := str(whole.get("$ref"))) in within:
            raise RecursionError
        if target in known:
            del whole["$ref"]
            return inline(known[target], (*within, target)) | whole
        return whole

    with suppress(RecursionError):
        schema = inline({key: part for key, part in schema.items() if key != "$defs"}, ())
    return schema
