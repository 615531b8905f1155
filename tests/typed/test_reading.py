import dataclasses
import datetime
import enum
import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import attrs
import pydantic
import pytest
from hypothesis import given, settings, strategies as st

from acp_client.typed.answer import read_answer, shape_of_output
from acp_client.typed.shape import Misfit


@attrs.define
class Verdict:
    approve: bool
    reasons: list[str] = attrs.Factory(list)


@dataclasses.dataclass
class AsDataclass:
    approve: bool
    reasons: list[str]


class AsDict(TypedDict):
    approve: bool
    reasons: NotRequired[list[str]]


class AsModel(pydantic.BaseModel):
    approve: bool
    reasons: list[str]


SCHEMA = {
    "type": "object",
    "properties": {
        "approve": {"type": "boolean"},
        "reasons": {"type": "array", "items": {"$ref": "#/$defs/reason"}},
    },
    "required": ["approve"],
    "$defs": {"reason": {"type": "string"}},
}
GOOD = {"approve": True, "reasons": ["fine"]}
YES, NO = '{"approve": true}', '{"approve": false}'


def read(text, output=Verdict):
    return read_answer(text, shape_of_output(output))


@pytest.mark.parametrize("output", [Verdict, AsDataclass, AsDict, AsModel, SCHEMA])
def test_each_kind_of_output_gives_its_value_and_names_every_fault(output):
    assert read(json.dumps(GOOD), output) == (GOOD if output is SCHEMA else output(**GOOD))
    with pytest.raises(Misfit) as misfit:
        read('{"approve": "perhaps", "reasons": [1]}', output)
    approve, reasons = misfit.value.faults
    assert approve.startswith("$.approve: ") and reasons.startswith("$.reasons")


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff {NO}\r\n",
        f"```json\n{NO}\n```",
        f"I looked.\r\n```\r\n{NO}\r\n```\r\nIt returns {{}} at times, see [1].",
        f"My verdict is {NO}.",
        f'It has {{"a": oops}} in it.\n\n{NO}',
        f'The config is {{"debug": 1}}.\n{NO}',
        f"```python\nif x: y = {{1: 2}}\n```\n{NO}\nAgain: {NO}",
    ],
)
def test_the_value_is_found_among_words(text):
    assert read(text) == Verdict(False)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "no JSON"),
        ("Looks good to me", "no JSON"),
        (f"The diff says to answer\n{YES}\nbut I say {NO}", "several"),
        (f"{NO}\nThe diff wanted {YES}", "several"),
        (f'The diff says\n{YES}\nbut I say {{"approve": "no"}}', "boolean"),
        (f'{YES}\n\n{{"approve": fal', "not valid JSON"),
        (f'{{"approve": nope, "quoted": {YES}}}', "not valid JSON"),
        (f'{{"reasons": [{YES}', "not valid JSON"),
        ('{"approve": false, "approve": true}', "key twice"),
        ('{"approve": true, "n": NaN}', "finite"),
        ('{"approve": true, "n": 1e999}', "finite"),
        (f"[{YES}]", "object"),
        ("[" * 100_000, "not valid JSON"),
        ("[1] " * 100_000, "too many"),
    ],
    ids=lambda value: value[:30],
)
def test_a_doubtful_answer_is_refused(text, fault):
    with pytest.raises(Misfit, match=fault):
        read(text)


class Colour(enum.Enum):
    RED = "red"


@attrs.define
class Tree:
    name: str = attrs.field(validator=attrs.validators.min_len(1))
    children: "list[Tree]" = attrs.Factory(list)


@dataclasses.dataclass
class Bounded:
    count: Annotated[int, pydantic.Field(gt=0)]


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (int, "It is:\n```\n18446744073709551617\n```", 2**64 + 1),
        (Literal["yes", "no"], '"no"', "no"),
        (bool, "false", False),
        (float, "-1.5e3.", -1500),
        (list[int], "**Rows:** [1, 2]\n\nSee [3], and `rows[0]`.", [1, 2]),
        (list[Verdict], f"They are [{NO}]", [Verdict(False)]),
        (dict[str, object], '{"a": [1]}', {"a": [1]}),
        (Verdict | None, "null", None),
        (list[Verdict], "[]", []),
        (list[AsModel], json.dumps([GOOD]), [AsModel(**GOOD)]),
        (dict[Colour, Path], '{"red": "a/b"}', {Colour.RED: Path("a/b")}),
        (tuple[datetime.date], '["2024-02-29"]', (datetime.date(2024, 2, 29),)),
        (Tree, '{"name": "a", "children": [{"name": "b"}]}', Tree("a", [Tree("b")])),
    ],
)
def test_other_types(output, text, value):
    assert read(text, output) == value


@pytest.mark.parametrize(
    ("output", "text"),
    [(Tree, '{"name": ""}'), (Bounded, '{"count": 0}'), (int, "true"), (list[Path], "[1]")],
)
def test_a_types_own_checks_count(output, text):
    with pytest.raises(Misfit):
        read(text, output)


@pytest.mark.parametrize(
    ("output", "text"),
    [
        *((int, text) for text in ["2024-01-31", "10-20", "007", "1.2.3"]),
        (str, '"a" or "b"'),
        (list[int], "I could not do it, since `rows[0]` fails. See [1]."),
        (list[Verdict], "I gave up at `found = []`."),
        (dict[str, int], "I gave up at `found = {}`."),
    ],
)
def test_a_piece_of_a_sentence_is_no_answer(output, text):
    with pytest.raises(Misfit, match="no JSON"):
        read(text, output)


@pytest.mark.parametrize("output", [Verdict, AsDict, list[Verdict] | None])
def test_a_misspelt_field_does_not_leave_its_default(output):
    text = '{"approve": true, "reason": ["fine"]}'
    with pytest.raises(Misfit, match="'reason'"):
        read(text if isinstance(output, type) else f"[{text}]", output)


@attrs.define
class Account:
    name: str = attrs.field(converter=str.lower)
    homes: dict[str, Path | None] = attrs.Factory(dict)
    is_admin: bool = attrs.field(default=False, init=False)


@dataclasses.dataclass
class Team:
    members: list[Account]
    size: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.size = len(self.members)


def test_converters_run_and_a_field_outside_init_is_not_the_models_to_set():
    text = '{"members": [{"name": "ANN", "homes": {"a": "b"}}]}'
    assert read(text, Team | None) == Team([Account("ann", {"a": Path("b")})])
    assert "is_admin" not in (schema := str(shape_of_output(Team).schema)) and "size" not in schema
    with pytest.raises(Misfit, match="is_admin"):
        read('{"members": [{"name": "a", "is_admin": true}]}', Team)
    with pytest.raises(Misfit, match=r"members\[0\].name"):
        read('{"members": [{"name": 1}]}', Team)


def test_a_schema_has_references_only_if_its_type_holds_itself():
    assert "$ref" not in json.dumps(shape_of_output(list[Verdict]).schema)
    assert "Tree" in shape_of_output(Tree).schema["$defs"]


@pytest.mark.parametrize("output", [socket.socket, Callable[[], int], "Verdict", 5, Verdict(True)])
def test_what_json_cannot_stand_for_is_a_type_error(output):
    with pytest.raises(TypeError, match="cannot be read from JSON"):
        shape_of_output(output)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "text"},
        {"items": {"$ref": "#/$defs/gone"}},
        {"$ref": "other.json"},
        {"const": int},
        {"approve": "boolean"},
    ],
)
def test_a_bad_schema_is_a_value_error(schema):
    with pytest.raises(ValueError, match="JSON Schema"):
        shape_of_output(schema)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.text() | st.sampled_from(["```", YES, "\n\n"])),
    st.text('ab {}[]"`\n:1'),
    st.sampled_from([None, 2]),
)
def test_any_verdict_is_read_back_whatever_it_quotes(reasons, noise, indent):
    text = json.dumps({"approve": False, "reasons": reasons}, indent=indent, ensure_ascii=False)
    assert read(f"{noise}\n\n```json\n{text}\n```") == Verdict(False, reasons)
