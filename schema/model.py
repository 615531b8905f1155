"""Reads the wire schemas as one set of classes, enums and unions that serves both versions.

A shape is written as `acp_client.protocol._shapes` describes. Whatever cannot be read or merged
without a decision raises, so that a new release is never modelled by guesswork.
"""

from __future__ import annotations

from typing import Any

import attrs

from . import choices

Schema = dict[str, Any]
Shape = Any

_PRIMITIVES = {"string": "str", "number": "float", "boolean": "bool", "null": "null"}
_LENIENCY = {
    "x-deserialize-default-on-error": "salvage",
    "x-deserialize-skip-invalid-items": "skip",
    "x-deserialize-default-on-null": "null-is-empty",
}


@attrs.define
class Field:
    shape: Shape
    # `required`, `nullable`, `always` (some version requires it), and the values of _LENIENCY.
    flags: set[str]
    default: Any = None


@attrs.define
class Class:
    fields: dict[str, Field]
    tags: dict[str, str] = attrs.Factory(dict)
    method: str | None = None


@attrs.define
class Enum:
    values: list[str]


@attrs.define
class Tagged:
    key: str
    branches: dict[str, Shape]
    untagged: str | None = None


@attrs.define
class Alias:
    shape: Shape


Definition = Class | Enum | Tagged | Alias
Definitions = dict[str, Definition]


def read(v1: Schema, v2: Schema) -> Definitions:
    """All that the methods of either version can carry, given the `$defs` of each."""
    merged = _Reader(v1, {}).read()
    for name, new in _Reader(v2, merged).read().items():
        if name not in merged:
            merged[name] = new
        elif name not in choices.V1_SERVES_V2:
            _merge(name, merged, new)
        elif isinstance(new, Class):
            as_class(merged[name]).tags |= new.tags
    for name, donor in choices.GAINS_FIELDS_OF.items():
        fields = as_class(merged[name]).fields
        fields |= {k: v for k, v in as_class(merged[donor]).fields.items() if k not in fields}
    for (name, key), default in choices.DEFAULTS.items():
        as_class(merged[name]).fields[key].default = default
    for name, definition in merged.items():
        merged[name] = _told_apart(definition, merged)
    return merged


def as_class(definition: Definition) -> Class:
    assert isinstance(definition, Class), definition
    return definition


def _merge(name: str, merged: Definitions, new: Definition) -> None:
    match merged[name], new:
        case Enum() as old, Enum():
            old.values += [value for value in new.values if value not in old.values]
        case Tagged() as old, Tagged():
            for tag, shape in new.branches.items():
                if old.branches.setdefault(tag, shape) != shape:
                    old.branches[tag] = ("either", old.branches[tag], shape)
        case Class() as old, Class():
            old.tags = new.tags | old.tags
            for key in old.fields | new.fields:
                old.fields[key] = _merge_field(name, key, old.fields.get(key), new.fields.get(key))
        case old, _ if old != new:
            raise _clash(name)


def _merge_field(name: str, key: str, old: Field | None, new: Field | None) -> Field:
    if old is None or new is None:
        if (only := old or new) and "required" not in only.flags:
            return only
        raise _clash(f"{name}.{key}")
    flags = old.flags | new.flags
    if "required" not in old.flags & new.flags:
        flags.discard("required")
    if {old.shape, new.shape} == {"int", "uint"}:
        return Field("int", flags, old.default)
    if set(_options(old.shape)) != set(_options(new.shape)):
        raise _clash(f"{name}.{key}")
    return Field(old.shape, flags, old.default)


def _clash(what: str) -> ValueError:
    return ValueError(f"{what} differs between v1 and v2; settle it in schema/choices.py")


def _told_apart(definition: Definition, merged: Definitions) -> Definition:
    """Turn each choice between classes into one that a required key decides."""

    def keyed(shape: Shape) -> Shape:
        if shape[0] != "either" or not all(isinstance(merged.get(s), Class) for s in shape[1:]):
            return shape
        fields = {name: as_class(merged[name]).fields for name in shape[1:]}
        pairs = []
        for name, own in fields.items():
            others = {key for other in fields if other != name for key in fields[other]}
            keys = [k for k, field in own.items() if "required" in field.flags and k not in others]
            pairs.append((keys[0], name))
        return ("keyed", *pairs)

    match definition:
        case Alias(shape):
            return Alias(keyed(shape))
        case Tagged(key, branches, untagged):
            return Tagged(key, {tag: keyed(shape) for tag, shape in branches.items()}, untagged)
    return definition


def _branches(schema: Schema) -> list[Schema]:
    return list(schema.get("oneOf") or schema.get("anyOf") or ())


def _target(schema: Schema) -> str | None:
    """The one definition that a schema refers to, if it does."""
    (inner,) = schema.get("allOf", [schema])
    return str(inner["$ref"]).rpartition("/")[2] if "$ref" in inner else None


def _tag(branch: Schema) -> tuple[str, str] | None:
    tags = [(k, v["const"]) for k, v in branch.get("properties", {}).items() if "const" in v]
    return tags[0] if tags else None


def _options(shape: Shape) -> tuple[Shape, ...]:
    return tuple(shape[1:]) if shape[0] == "either" else (shape,)


def _either(*shapes: Shape) -> Shape:
    options = list(dict.fromkeys(option for shape in shapes for option in _options(shape)))
    if "any" in options:
        return "any"
    return options[0] if len(options) == 1 else ("either", *options)


class _Reader:
    """Reads one version. `earlier` is what v1 gave, when this is v2."""

    def __init__(self, defs: Schema, earlier: Definitions) -> None:
        self._defs = defs
        self._earlier = earlier
        self._found: Definitions = {}

    def read(self) -> Definitions:
        for name, schema in self._defs.items():
            if "x-method" in schema:
                self._named(name)
        return self._found

    def _own(self, name: str) -> str:
        return f"{name}V2" if self._earlier and name in choices.OWN_CLASS_IN_V2 else name

    def _shape(self, schema: Schema | bool) -> Shape:
        if isinstance(schema, bool):
            return "any"
        if target := _target(schema):
            return self._named(target)
        if branches := _branches(schema):
            return _either(*map(self._shape, branches))
        kinds = schema.get("type", "any")
        kinds = [kinds] if isinstance(kinds, str) else kinds
        return _either(*(self._basic(kind, schema) for kind in kinds))

    def _basic(self, kind: str, schema: Schema) -> Shape:
        match kind:
            case "array":
                return ("list", self._shape(schema.get("items", True)))
            case "object":
                return ("map", self._shape(schema.get("additionalProperties", True)))
            case "integer":
                return "uint" if schema.get("minimum", -1) >= 0 else "int"
        return _PRIMITIVES.get(kind, "any")

    def _named(self, name: str) -> Shape:
        own, schema = self._own(name), self._defs[name]
        if own in self._found or (name in choices.V1_SERVES_V2 and name in self._earlier):
            return own
        branches = _branches(schema)
        constants = [b["const"] for b in branches if "const" in b] or schema.get("enum", [])
        if constants and isinstance(constants[0], str):
            self._found[own] = Enum(list(constants))
        elif name not in choices.FLATTENED and any(map(_tag, branches)):
            self._found[own] = self._tagged(name, schema)
        elif name in choices.FLATTENED or self._is_object(schema):
            self._found[own] = Class(self._fields(schema, name), method=schema.get("x-method"))
        elif any("any" in _options(self._plain(branch)) for branch in branches):
            return "any"
        else:
            shape = self._shape(schema)
            if shape[0] != "either" or name in choices.INLINED:
                return shape
            self._found[own] = Alias(shape)
        return own

    def _plain(self, branch: Schema) -> Shape:
        return "null" if _target(branch) else self._shape(branch)

    def _is_object(self, schema: Schema) -> bool:
        target = _target(schema)
        return "properties" in schema or bool(target and self._is_object(self._defs[target]))

    def _tagged(self, name: str, schema: Schema) -> Tagged:
        branches = _branches(schema)
        targets = [_target(branch) for branch in branches]
        shared = self._properties(schema)
        union = Tagged(next(tag[0] for tag in map(_tag, branches) if tag), {})
        for branch, target in zip(branches, targets, strict=True):
            tag = _tag(branch)
            if tag is None:
                if "not" not in branch and target:
                    union.untagged = self._named(target)
                continue
            if target and targets.count(target) == 1:
                member = self._own(target)
                if member not in self._found:
                    self._found[member] = self._member(target)
            else:
                words = tag[1].title().replace("_", "")
                member = choices.BRANCH_NAMES.get(name, "{}" + name).format(words)
                self._found[member] = Class(self._fields(branch, member))
            union.branches[tag[1]] = member
            self._mark(member, tag, shared)
        return union

    def _member(self, name: str) -> Definition:
        schema = self._defs[name]
        if name not in choices.FLATTENED and _branches(schema):
            return self._tagged(name, schema)
        return Class(self._fields(schema, name))

    def _mark(self, name: str, tag: tuple[str, str], shared: dict[str, Field]) -> None:
        member = self._found[name]
        if isinstance(member, Tagged):
            for inner in member.branches.values():
                self._mark(inner, tag, shared)
        else:
            member = as_class(member)
            member.tags = dict([tag]) | member.tags
            member.fields = {k: v for k, v in (shared | member.fields).items() if k != tag[0]}

    def _fields(self, schema: Schema, name: str) -> dict[str, Field]:
        """An object's fields, with those of its base and of each of its variants."""
        target = _target(schema)
        fields = self._fields(self._defs[target], name) if target else {}
        fields |= self._properties(schema)
        branches = [b for b in _branches(schema) if not self._is_catch_all(b)]
        variants = [self._fields(branch, name) for branch in branches]
        for key in dict.fromkeys(key for variant in variants for key in variant):
            found = [variant[key] for variant in variants if key in variant]
            flags = {flag for field in found for flag in field.flags}
            if len(found) < len(variants) or any("required" not in f.flags for f in found):
                flags -= {"required", "always"}
            fields.setdefault(key, Field(_either(*(field.shape for field in found)), flags))
        if tags := [tag for tag in map(_tag, branches) if tag]:
            enum = choices.FLATTENED[name]
            assert enum, f"{name} has tags, so schema/choices.py must name their enum"
            self._found.setdefault(enum, Enum([]))
            _merge(enum, self._found, Enum([value for _, value in tags]))
            fields[tags[0][0]].shape = enum
        return fields

    @staticmethod
    def _is_catch_all(branch: Schema) -> bool:
        """Whether a branch stands for every tag that the others do not have."""
        excluded = branch.get("not", {})
        keys = {tag[0] for tag in map(_tag, _branches(excluded) or [excluded]) if tag}
        return bool(keys.intersection(branch.get("required", ())))

    def _properties(self, schema: Schema) -> dict[str, Field]:
        fields = {}
        for key, body in schema.get("properties", {}).items():
            flags = {flag for keyword, flag in _LENIENCY.items() if body.get(keyword)}
            if key in schema.get("required", ()):
                flags |= {"required", "always"}
            shape = self._shape(body)
            if "null" in _options(shape) and shape != "null":
                flags.add("nullable")
                shape = _either(*(option for option in _options(shape) if option != "null"))
            fields[key] = Field(shape, flags, body.get("default"))
        return fields
