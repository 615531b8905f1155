"""Reads `--schema`: the JSON Schema that an answer must fit."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from ...agents.source import read_file, slip_in
from ..base.ending import BadInput


def _read(context: click.Context, option: click.Parameter, name: str | None) -> object:
    if name is None:
        return None
    text = read_file(Path(name).expanduser())
    try:
        from ...typed.shape import shape_of_schema

        schema: Any = json.loads(text)
        if not isinstance(schema, dict):
            raise ValueError('It must hold an object, such as {"type": "object"}.')
        return shape_of_schema(schema).schema
    except json.JSONDecodeError as error:
        raise BadInput(f"{name} is not JSON: {error}.{slip_in(text[error.pos :])}") from None
    except (ValueError, ImportError, RecursionError) as error:
        raise BadInput(f"--schema {name} cannot be used. {error}") from None


schema_flag = click.option(
    "--schema",
    metavar="FILE",
    callback=_read,
    help="Have the answer be JSON that fits this JSON Schema.",
)
