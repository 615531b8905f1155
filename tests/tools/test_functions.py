import dataclasses
import functools
import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import attrs
import pydantic
import pytest

from acp_client import content
from acp_client.tools.function import Tool, success, tools_from
from acp_client.typed.shape import Misfit


@attrs.define
class Span:
    start: int
    end: int


def search(
    query: Annotated[str, "What to look for"],
    /,
    span: "Span | None" = None,
    *,
    order: Literal["new", "old"] = "new",
    limit: Annotated[int, pydantic.Field(gt=0)] = 10,
    key: str = "a secret default",
) -> "NotImported":  # noqa: F821
    """Search the tickets.

    Args:
        limit (int): How many,
            at most.
        order: Which come first.
    """
    return query, span, order, limit


def test_the_schema_comes_from_the_annotations_and_the_docstring():
    listing = Tool(search).listing
    schema = listing["inputSchema"]
    assert listing["name"] == "search" and listing["description"].startswith("Search the tickets.")
    assert schema["required"] == ["query"]
    assert schema["properties"]["query"] == {"type": "string", "description": "What to look for"}
    assert schema["properties"]["limit"] == {
        "type": "integer",
        "exclusiveMinimum": 0,
        "description": "How many, at most.",
        "default": 10,
    }
    assert schema["properties"]["order"]["default"] == "new"
    assert "$ref" not in str(schema) and "secret" not in str(schema)


@pytest.mark.parametrize("doc", [":param str word: The word.", "word : str\n    The word.\nx : y"])
def test_other_styles_of_docstring(doc):
    def spell(word: str): ...

    spell.__doc__ = f"Spell.\n\n{doc}"
    assert Tool(spell).listing["inputSchema"]["properties"]["word"]["description"] == "The word."


def test_arguments_become_the_annotated_types():
    given = {"query": "q", "span": {"start": 1, "end": 2}, "limit": None, "wait_for_previous": True}
    assert Tool(search).bind(given)() == ("q", Span(1, 2), "new", 10)


def test_every_bad_argument_is_named():
    with pytest.raises(Misfit) as misfit:
        Tool(search).bind({"order": "up", "limit": 0, "colour": 1})
    named = [fault.partition(":")[0] for fault in misfit.value.faults]
    assert named == ["colour", "query", "order", "limit"]


def test_what_a_partial_has_bound_is_out_of_the_models_reach():
    def rows(database: socket.socket, table: str, user: str = "nobody"):
        return database, table, user

    tool = Tool(functools.partial(rows, "db", user="ann"))
    assert (tool.name, list(tool.listing["inputSchema"]["properties"])) == ("rows", ["table"])
    assert tool.bind({"table": "t"})() == ("db", "t", "ann")
    with pytest.raises(Misfit, match="user"):
        tool.bind({"table": "t", "user": "root"})


def test_methods_and_decorated_functions_are_tools():
    class Desk:
        def count(self, span: "Span"):
            return span.end

    for function in (Desk().count, functools.cache(Desk().count)):
        assert list(Tool(function).listing["inputSchema"]["properties"]) == ["span"]


def by_socket(peer: socket.socket): ...
def by_function(then: list[Callable[[], None]]): ...
def by_unknown(thing: "Unknown"): ...  # noqa: F821
def by_many(*words: str): ...
def yields():
    yield


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([by_socket], "'peer' of the tool by_socket.*no JSON for socket"),
        ([by_function], "'then'"),
        ([by_unknown], "'Unknown' is not defined"),
        ([by_many], "Name each one"),
        ([yields], "generator"),
        ([lambda: 1], "cannot name a tool"),
        (["search"], "must be a function"),
        (search, "list of functions"),
    ],
)
def test_what_cannot_be_a_tool_is_a_type_error(tools, words):
    with pytest.raises(TypeError, match=words):
        tools_from(tools)


def test_two_tools_cannot_share_a_name():
    with pytest.raises(ValueError, match="Two tools"):
        tools_from([search, functools.partial(search, "q")])


def test_results():
    class Model(pydantic.BaseModel):
        n: int

    point = dataclasses.make_dataclass("Point", ["x"])
    (block,) = success([Span(1, 2), point(3), Model(n=4), Path("a"), None])["content"]
    assert json.loads(block["text"]) == [{"start": 1, "end": 2}, {"x": 3}, {"n": 4}, "a", None]
    assert success("caf\xe9 \udcff")["content"] == [{"type": "text", "text": "caf\xe9 ?"}]
    assert success([Path("\udcff"), float("inf")])["content"][0]["text"] == '["?",Infinity]'
    image = content.image(b"\x89PNG\r\n\x1a\n", "image/png")
    assert success(image)["content"][0]["mimeType"] == "image/png"
