import difflib
import random

import pytest

from acp_client.state.tool_reports import FileDiff


@pytest.mark.parametrize("length", [0, 1, 8, 2000])
def test_a_reported_diff_is_the_one_that_difflib_gives(length):
    chance = random.Random(length)
    for _ in range(5):
        old = [f"line {n}\n" for n in range(length)]
        new = old[:]
        for n in range(chance.randint(1, 30)):
            at = chance.randint(0, len(new))
            added = [f"new {n} {k}\n" for k in range(chance.choice([0, 1, 200]))]
            new[at : at + chance.choice([0, 1, 200])] = added
        diff = FileDiff("a", "modified", None, "".join(old), "".join(new)).diff()
        assert diff == "".join(difflib.unified_diff(old, new, "a", "a"))
