"""What real agents report is read rightly."""

from acp_client import StateView, allow_all


async def test_a_turn_has_its_answer_and_output_and_an_empty_one_is_not_ok(real):
    async with real.open(permissions=allow_all) as client:
        session, view = await client.new_session(real.workspace), StateView()
        session.state.subscribe(lambda event, size: view.apply(event))
        result = await session.prompt("[[mock:run printf 'ki%s' wi; exit 3]]")
        assert (result.ok, result.answer) == (True, "All done.")
        assert "kiwi" in result.tool_calls[0].output
        if real.name in ("opencode", "codex"):
            assert result.tool_calls[0].exit_code == 3
        assert not (await session.prompt("[[mock:empty]]")).ok
        assert list(map(repr, view.entries.values())) == list(map(repr, session.state.entries))
