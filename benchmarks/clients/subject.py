"""A user's own tool and type. They are apart because start-up is timed."""

import dataclasses


def look_up(key: str, size: int = 100) -> str:
    """Return the record that has a key."""
    return f"{key}.".rjust(size)


@dataclasses.dataclass
class Verdict:
    approve: bool
    reasons: list[str]
