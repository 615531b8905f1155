"""The whole client against an agent that says anything.

Files and terminals are not offered, so nothing that a mutation invents is ever run or written.
"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import orjson
import trio
import trio.testing

from acp_client import AcpError, Limits, Message, Rule, Rules, allow_all, allow_edits
from acp_client.errors import INTERNAL_ERROR
from acp_client.state.view import StateView
from acp_client.transport.memory import MemoryTransport, memory_pair

from ..interfaces import INTERFACES, Trio, done, each, entered
from . import agent
from .checks import check_message

_A_DAY = 24 * 3600
_RULES = [Rule("deny", paths=".env"), Rule("deny", commands="rm *"), Rule("allow", commands="ls *")]
_POLICIES = [allow_all, allow_edits, Rules(_RULES), lambda request: True]
_QUICK = {
    "timeout_ms": 100,
    "tool_timeout_ms": 100,
    "limits": Limits(
        cancel_grace_seconds=0.05,
        idle_settle_seconds=0.01,
        late_text_seconds=0.01,
        replay_settle_seconds=0.01,
    ),
}


def converse(output: bytes) -> None:
    """Every call must end, with a result or an `AcpError`, and all that we write must be JSON."""
    trio.run(_converse, output, clock=trio.testing.MockClock(autojump_threshold=0))


def converse_through(interface: str, output: Path) -> None:
    """The same with a real process and real time, which the fuzzer's own timeout bounds."""
    way, argv = INTERFACES[interface](), [sys.executable, "-I", "-S", agent.__file__, str(output)]
    way.run(lambda: _open_and_use(way, argv, output.stat().st_size, **_QUICK))


async def _converse(output: bytes) -> None:
    ours, theirs = memory_pair(2**24)
    with trio.fail_after(_A_DAY):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_play_agent, theirs, output)
            await _open_and_use(Trio(), ours, len(output))
            nursery.cancel_scope.cancel()


async def _open_and_use(way: Trio, target: object, size: int, **options: object) -> None:
    opening = way.module.open_client(
        target,
        protocol_version=2,
        permissions=_POLICIES[size // 2 % len(_POLICIES)],
        activity="session" if size % 2 else "connection",
        elicit_form=lambda form: "cancel" if form.problems(form.defaults) else form.defaults,
        elicit_url=lambda request: "accept",
        **options,
    )
    with _expecting_errors():
        async with entered(opening) as client:
            _read_properties(client)
            session = await done(client.new_session())
            async with entered(session.events()) as events:
                await _use(client, session)
                await _check_events(events, session)


async def _play_agent(transport: MemoryTransport, output: bytes) -> None:
    asked = 0
    for line in output.splitlines(keepends=True):
        await trio.testing.wait_all_tasks_blocked()
        try:
            heard = transport.read_nowait()
        except AcpError:
            return
        for message in map(_parsed, heard.splitlines()):
            if "method" in message:
                asked = message.get("id", asked)
            elif "error" in message:
                assert message["error"]["code"] != INTERNAL_ERROR, message
        if agent.is_response(line):
            line = line.replace(b"0,", b"%d," % asked, 1)
        transport.write_nowait(line)


def _parsed(line: bytes) -> Any:
    message = orjson.loads(line)
    assert message["jsonrpc"] == "2.0", message
    return message


async def _use(client: Any, session: Any) -> None:
    with _expecting_errors():
        async with entered(session.stream("One")) as turn:
            async for _ in each(turn):
                pass
        _look_at(session)
    with _expecting_errors():
        _read_properties(await done(session.prompt("Two")))
    _look_at(session)
    with _expecting_errors():
        async for _ in each(client.list_sessions()):
            pass
    for mode in list(session.state.modes)[:1]:
        with _expecting_errors():
            await done(session.set_mode(mode))
    for model in list(session.state.model_choices)[:1]:
        with _expecting_errors():
            await done(session.set_model(model))
    with _expecting_errors():
        _look_at(await done(client.load_session("loaded")))
    with _expecting_errors():
        await done(session.close())
    await done(client.aclose())


async def _check_events(events: Any, session: Any) -> None:
    """A view that is built from a closed session's events must have what its state has."""
    view, state = StateView(), session.state
    async for event in each(events):
        view.apply(event)
    for seen, held in zip(view.entries.values(), state.entries, strict=True):
        assert _shown(seen) == _shown(held), (seen, held)
    for name, value in view.settings.items():
        assert [value] == [getattr(state, name)], name


def _shown(entry: Any) -> list[object]:
    if isinstance(entry, Message):
        return [entry.role, entry.id, entry.text, list(entry.attachments)]
    return [getattr(entry, field.name) for field in attrs.fields(type(entry)) if field.repr]


def _look_at(session: Any) -> None:
    for holder in (session, session.state, *session.state.entries):
        _read_properties(holder)


def _read_properties(holder: object) -> None:
    for name in dir(type(holder)):
        if (
            isinstance(getattr(type(holder), name, None), property)
            and name[0] != "_"
            and name != "unstable"
        ):
            getattr(holder, name)


@contextlib.contextmanager
def _expecting_errors() -> Iterator[None]:
    try:
        yield
    except AcpError as error:
        check_message(error)
