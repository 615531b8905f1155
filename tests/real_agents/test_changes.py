from contextlib import closing

from acp_client import Limits, allow_all
from acp_client.changes.tracker import Tracker


async def test_a_tool_turns_changes_are_what_differs_and_revert(real, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before = real.files()
    async with real.open(permissions=allow_all) as client:
        session = await client.new_session()
        with closing(Tracker([real.workspace], Limits())) as tracker:
            turn = tracker.begin()
            await session.prompt(f"[[mock:tools {real.workspace}]]")
            changes = tracker.end(turn)
    after = real.files()
    differing = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    assert differing >= {"out.txt", "shell.txt"}
    assert {change.name: (change.old, change.new) for change in changes} == {
        name: (before.get(name), after.get(name)) for name in differing
    }
    changes.revert()
    assert real.files() == before
