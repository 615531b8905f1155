"""The whole client, in memory and on a mock clock, against an agent that says anything.

Files and terminals are not offered, so nothing that a mutation invents is ever run or written.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import orjson
import trio
import trio.testing

from acp_client import AcpError, Client, Session, allow_all, open_client
from acp_client.errors import INTERNAL_ERROR
from acp_client.transport.memory import MemoryTransport, memory_pair

from .checks import check_message

_A_DAY = 24 * 3600
_LATEST_REQUEST = b'{"jsonrpc":"2.0","id":0,'


def converse(output: bytes) -> None:
    """Every call must end, with a result or an `AcpError`, and all that we write must be JSON."""
    trio.run(_converse, output, clock=trio.testing.MockClock(autojump_threshold=0))


async def _converse(output: bytes) -> None:
    ours, theirs = memory_pair(2**24)
    with trio.fail_after(_A_DAY):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_play_agent, theirs, output)
            with _expecting_errors():
                async with open_client(
                    ours,
                    protocol_version=2,
                    permissions=allow_all,
                    activity="session" if len(output) % 2 else "connection",
                    elicit_form=lambda form: (
                        "cancel" if form.problems(form.defaults) else form.defaults
                    ),
                    elicit_url=lambda request: "accept",
                ) as client:
                    await _use(client)
            nursery.cancel_scope.cancel()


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
        if line.startswith(_LATEST_REQUEST) and b'"method"' not in line:
            line = line.replace(b"0,", b"%d," % asked, 1)
        transport.write_nowait(line)


def _parsed(line: bytes) -> Any:
    message = orjson.loads(line)
    assert message["jsonrpc"] == "2.0", message
    return message


async def _use(client: Client) -> None:
    _read_properties(client)
    session = await client.new_session()
    with _expecting_errors():
        async with session.stream("One") as turn:
            async for _ in turn:
                pass
        _look_at(session)
    with _expecting_errors():
        await session.prompt("Two")
    _look_at(session)
    with _expecting_errors():
        async for _ in client.list_sessions():
            pass
    for mode in list(session.state.modes)[:1]:
        with _expecting_errors():
            await session.set_mode(mode)
    for model in list(session.state.model_choices)[:1]:
        with _expecting_errors():
            await session.set_model(model)
    with _expecting_errors():
        _look_at(await client.load_session("loaded"))
    await session.close()


def _look_at(session: Session) -> None:
    for holder in (session, session.state, *session.state.entries):
        _read_properties(holder)


def _read_properties(holder: object) -> None:
    for name, member in vars(type(holder)).items():
        if isinstance(member, property) and name != "unstable":
            getattr(holder, name)


@contextlib.contextmanager
def _expecting_errors() -> Iterator[None]:
    try:
        yield
    except AcpError as error:
        check_message(error)
