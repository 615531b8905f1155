"""A type or a JSON Schema, as a schema to show a model and a check of what the model sends.

msgspec reads annotations, but for those that need pydantic or a class's own `__init__`. jsonschema
holds a value against a schema, and is imported only for that, for classes, or to list faults.
"""

from __future__ import annotations

import dataclasses
import json
import typing
from collections.abc import Callable, Mapping, Sequence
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
    if schema and not schema.keys() & validator.VALIDATORS:
        raise ValueError(
            'This JSON Schema would check nothing. Begin it like {"type": "object", "properties": '
            '{"name": {"type": "string"}}, "required": ["name"]}.'
        )
    _check_references(schema)

    def read(value: object) -> object:
        if faults := _faults(validator, value):
            raise Misfit(*faults)
        return value

    return Shape(schema, read)


def shape_of_type(annotation: Any) -> Shape:
    """Raise `TypeError` if JSON cannot stand for its values."""
    try:
        parts = _parts(annotation)
        if any(map(_is_pydantics, parts)):
            return _by_pydantic(annotation)
        schema = msgspec.json.schema(annotation, schema_hook=_schema_of_other)
        records = [part for part in schema.get("$defs", {}).values() if "properties" in part]
        for part in records:  # or else a misspelt field would silently have its default
            part["additionalProperties"] = False
        if classes := list(filter(_needs_its_init, parts)):
            return _by_cattrs(annotation, schema, classes)
        decoder = msgspec.json.Decoder(annotation, dec_hook=_read_other)
    except Exception as error:
        name = annotation.__name__ if type(annotation) is type else annotation
        raise TypeError(f"{name} cannot be read from JSON: {error}") from None
    return Shape(schema := _inlined(schema), partial(_read, decoder, schema, bool(records)))


def to_json(value: object) -> str:
    """Raise `TypeError` if there is no JSON for it."""
    plain = msgspec.to_builtins(value, str_keys=True, enc_hook=_write_other)
    # Unlike msgspec's, this takes a file's name that is not UTF-8, and does not make NaN null.
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":"))


def paths_within(value: object) -> list[str]:
    """Return each `Path` in a value that was read, at any depth."""
    found: list[str] = []

    def note(other: Any) -> object:
        if isinstance(other, PurePath):
            found.append(str(other))
        return other.model_dump() if hasattr(other, "model_dump") else ""

    msgspec.to_builtins(value, enc_hook=note)
    return found


def _read(decoder: msgspec.json.Decoder[Any], schema: Schema, has_fields: bool, value: Any) -> Any:
    if has_fields and (faults := _faults(_validator(schema), value)):
        raise Misfit(*faults)
    try:
        return decoder.decode(json.dumps(value))
    except Exception as error:  # a class's own check may raise anything
        raise Misfit(*_faults(_validator(schema), value) or [str(error) or repr(error)]) from None


def _is_path(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, PurePath)


def _schema_of_other(kind: type) -> Schema:
    if kind is object:
        return {"description": "Any JSON value"}
    if not _is_path(kind):
        raise TypeError(f"there is no JSON for {getattr(kind, '__name__', kind)}")
    return {"type": "string"}


def _read_other(kind: type, value: object) -> object:
    return value if kind is object else kind(value)


def _write_other(value: Any) -> object:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    raise TypeError(f"there is no JSON for {type(value).__name__}")


def _parts(annotation: Any) -> list[Any]:
    """Return an annotation and all that it is made of."""
    parts = [annotation]
    for part in parts:
        inner = [typing.get_origin(part), *typing.get_args(part)]
        if isinstance(part, type) and not _is_pydantics(part):
            with suppress(NameError):  # msgspec says which
                inner += typing.get_type_hints(part, include_extras=True).values()
        parts += [each for each in inner if each not in parts]
    return parts


def _is_pydantics(part: Any) -> bool:
    """msgspec would refuse its models, and pass over its constraints in silence."""
    kind = part if isinstance(part, type) else type(part)
    return kind.__module__.startswith(("pydantic", "annotated_types")) or any(
        hasattr(kind, name) for name in ("__get_pydantic_core_schema__", "__pydantic_validator__")
    )


def _fields(part: Any) -> Sequence[Any]:
    if isinstance(part, type) and attrs.has(part):
        return list(attrs.fields(part))
    return dataclasses.fields(part) if dataclasses.is_dataclass(part) else ()


def _needs_its_init(part: Any) -> bool:
    """msgspec sets fields itself: it would run no converter, and set those with `init=False`."""
    return any(not field.init or getattr(field, "converter", None) for field in _fields(part))


def _by_cattrs(annotation: Any, schema: Schema, classes: list[type]) -> Shape:
    import cattrs

    for kind in classes:
        for part in schema["$defs"].values():
            for field in _fields(kind) if part.get("title") == kind.__name__ else ():
                if not field.init:
                    part["properties"].pop(field.name, None)
                    part["required"] = [name for name in part["required"] if name != field.name]
    checked, converter = (
        shape_of_schema(_inlined(schema)),
        cattrs.Converter(detailed_validation=False),
    )
    converter.register_structure_hook_func(
        lambda part: not any(map(_needs_its_init, _parts(part))),
        lambda value, part: msgspec.json.decode(json.dumps(value), type=part, dec_hook=_read_other),
    )

    def read(value: object) -> Any:
        checked.read(value)
        try:
            return converter.structure(value, annotation)
        except Exception as error:
            raise Misfit(str(error) or repr(error)) from None

    return Shape(checked.schema, read)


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
