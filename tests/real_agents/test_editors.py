import psutil
import pytest
import trio

from acp_client import AgentExited, AgentMessageChunk, NotSupported, NoTurnRunning, StateView


async def first_words(turn):
    async for update in turn:
        if isinstance(update, AgentMessageChunk) and update.content.text:
            return


async def test_a_kill_in_mid_turn_and_a_restart_continue_the_conversation(real, model):
    async with real.open() as client:
        session, unused = await client.new_session(track_changes=True), await client.new_session()
        if real.name == "codex":  # its other models offer tools in a form that the mock lacks
            effort = session.state.select_option("thought_level")
            others = [each.value for each in effort.options if each.value != effort.current_value]
            await session.set_config_option(effort.id, others[0])
        elif others := [key for key in session.state.model_choices if key != session.state.model]:
            await session.set_model(others[-1])
        await session.prompt("The password is aubergine. [[mock:text]]")
        state, view = session.state, StateView()
        settings = state.mode, state.model, state.config_values
        async with session.events() as events:
            with pytest.raises(AgentExited):
                async with session.stream("[[mock:slow]]") as turn:
                    await first_words(turn)
                    psutil.Process(client.pid).kill()
                    await turn.wait()
            said = [message.text for message in state.messages]
            seen = len(model.seen())
            assert await client.restart() == {}
            assert "[[mock:slow]]" not in model.seen()[seen:]
            assert (state.mode, state.model, state.config_values) == settings
            assert [message.text for message in state.messages] == said
            result = await session.prompt("And now? [[mock:text]]")
            assert result.text.startswith("Hello from") and result.text.count("Hello") == 1
            assert "aubergine" in model.seen()[seen:]
            before = real.files()
            result = await session.prompt(f"[[mock:write {real.workspace}/new.txt]]")
            assert result.refused and result.changes == [] and real.files() == before
            assert (await unused.prompt("[[mock:text]]")).ok
            for event in await events.next_batch():
                view.apply(event)
            assert list(map(repr, view.entries.values())) == list(map(repr, state.entries))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_steering_reaches_the_model_within_the_turn(install, model, name, version):
    async with install(name).open(protocol_version=version) as client:
        session = await client.new_session()
        async with session.stream("[[mock:stall 3]]") as turn:
            await trio.sleep(2)
            await session.steer("Mention rhubarb. [[mock:text]]")
            result = await turn.wait()
        assert result.ok and result.answer.startswith("Hello from") and "rhubarb" in model.seen()
        asked = [message.text for message in session.state.messages if message.role == "user"]
        assert asked == ["[[mock:stall 3]]", "Mention rhubarb. [[mock:text]]"]
        with pytest.raises(NoTurnRunning):
            await session.steer("Too late")


async def test_an_agent_that_cannot_be_steered_says_so(install):
    async with install("opencode").open() as client:
        with pytest.raises(NotSupported):
            await (await client.new_session()).steer("Hello")


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_keys_and_cursors(install, model, name):
    async with install(name).open(protocol_version=2, cursors=True) as client:
        session = await client.new_session()
        assert (await session.prompt("[[mock:text]]", idempotency_key="k")).ok
        again = await session.prompt("[[mock:text]]", idempotency_key="k")
        assert (again.stop_reason, again.text) == ("duplicate", "")
        await session.prompt("Forget this marmalade. [[mock:text]]")
        asked = [message for message in session.state.messages if message.role == "user"]
        [cursor] = [c for c in session.state.cursors.values() if c.anchor_id == asked[-1].id]
        fork = await client.unstable.fork_session(session.id, cursor_id=cursor.id)
        seen = len(model.seen())
        assert (await fork.prompt("[[mock:text]]")).ok
        assert "marmalade" not in model.seen()[seen:]
