"""Reads `--schema`: the JSON Schema that an answer must fit."""

from __future__ import annotations

import click

from ...agents.source import parse_json, read_file
from ..base.ending import BadInput


def _read(context: click.Context, option: click.Parameter, name: str | None) -> object:
    if name is None:
        return None
    schema = parse_json(read_file(name), name)
    try:
        from ...typed.shape import shape_of_schema

        if not isinstance(schema, dict):
            raise ValueError('It must hold an object, such as {"type": "object"}.')
        return shape_of_schema(schema).schema
    except (ValueError, ImportError, RecursionError) as error:
        raise BadInput(f"--schema {name} cannot be used. {error}") from None


schema_flag = click.option(
    "--schema",
    metavar="FILE",
    callback=_read,
    help="Have the answer be JSON that fits this JSON Schema.",
)
