from acp_client import allow_all


async def test_a_tool_turns_changes_are_what_differs_and_revert(real):
    before = real.files()
    async with real.open(permissions=allow_all) as client:
        session = await client.new_session(track_changes=True)
        changes = (await session.prompt(f"[[mock:tools {real.workspace}]]")).changes
        after = real.files()
        differing = {name for name in {*before, *after} if before.get(name) != after.get(name)}
        assert differing >= {"out.txt", "shell.txt"}
        assert {change.name: (change.old, change.new) for change in changes} == {
            name: (before.get(name), after.get(name)) for name in differing
        }
        await changes.revert()
        assert real.files() == before
        assert await session.changes() == []
