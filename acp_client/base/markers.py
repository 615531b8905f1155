"""The two models that no schema defines: a value that was not sent, and one that is not known."""

import enum
from typing import Final, Literal

import attrs


class Unset(enum.Enum):
    """The type of `UNSET`, which is what a patch holds for a field that it leaves alone."""

    UNSET = enum.auto()

    def __bool__(self) -> Literal[False]:
        return False

    def __repr__(self) -> str:
        return "UNSET"


UNSET: Final = Unset.UNSET


@attrs.define
class Unknown:
    """A value of a kind that this release does not know, or an update that is malformed."""

    raw: object
