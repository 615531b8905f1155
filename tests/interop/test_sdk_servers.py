"""The client against servers built on the official SDKs, on loopback. These tests are opt-in.

ACP_PEERS_PYTHON        a Python with agent-client-protocol, starlette, uvicorn and websockets
ACP_PEERS_NODE_MODULES  a node_modules folder with @agentclientprotocol/sdk, zod and ws
"""

import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import attrs
import pytest
import trio
import trustme

from acp_client import (
    ConnectionClosed,
    Limits,
    RequestTimeout,
    RpcError,
    allow_all,
    deny_all,
    open_client,
    open_pool,
)
from fixtures import relay

SERVERS = Path(relay.__file__).with_name("sdk_servers")
QUICK_CLOSE = Limits(exit_seconds=0.2, exit_status_seconds=0.2)


def setting(name):
    return os.environ.get(name) or pytest.skip(f"{name} is not set")


@pytest.fixture(scope="module", params=["typescript", "python", "typescript over HTTP2"])
def server(request, tmp_path_factory):
    """Its port, and with TLS the file of the authority to trust."""
    trusted = None
    if request.param == "python":
        argv = [setting("ACP_PEERS_PYTHON"), SERVERS / "server.py"]
    else:
        # Node looks for a module's imports beside the module.
        folder = tmp_path_factory.mktemp("server")
        (folder / "node_modules").symlink_to(Path(setting("ACP_PEERS_NODE_MODULES")).resolve())
        argv = ["node", shutil.copy(SERVERS / "server.mjs", folder)]
        if "HTTP2" in request.param:
            authority, trusted = trustme.CA(), folder / "ca.pem"
            authority.cert_pem.write_to_path(trusted)
            argv.append(folder / "server.pem")
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(argv[-1])
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield int(process.stdout.readline()), trusted


@attrs.define
class Remote:
    port: int
    scheme: str
    version: int
    network: relay.Relay | None = None

    @property
    def url(self):
        return f"{self.scheme}://127.0.0.1:{self.network.port}/acp"

    @asynccontextmanager
    async def client(self, **options):
        options = {"timeout_ms": 30_000, "protocol_version": self.version, **options}
        async with (
            relay.relay_to(self.port) as self.network,
            open_client(self.url, **options) as client,
        ):
            assert client.protocol_version == self.version
            yield client


@pytest.fixture(params=["ws-1", "ws-2", "http-1", "http-2"])
def remote(request, server, monkeypatch):
    (scheme, version), (port, trusted) = request.param.split("-"), server
    if trusted:
        scheme = "https" if scheme == "http" else pytest.skip("A WebSocket needs HTTP/1.1")
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    return Remote(port, scheme, int(version))


def counted(times, width=0):
    return "".join(f"{n} ".ljust(width) for n in range(times))


def history(session):
    return "".join(message.text for message in session.state.messages if message.role == "agent")


async def test_turns_arrive_whole_and_in_order(remote):
    async with remote.client() as client:
        session = await client.new_session(cwd=".")
        for prompt, answer in [("count 500", counted(500)), ("é\u2028🙂", "é\u2028🙂")] * 2:
            result = await session.prompt(prompt)
            assert (result.stop_reason, result.text) == ("end_turn", answer)


async def test_large_messages_pass_both_ways(remote):
    text = "é" * 2_000_000
    async with remote.client() as client:
        session = await client.new_session(cwd=".")
        assert (await session.prompt(text)).text == text


async def test_a_message_too_large_for_the_server_is_named_as_the_cause(remote, request):
    # The TypeScript server limits a POST, and the Python one a WebSocket's message.
    if ("python" in request.node.name) != (remote.scheme == "ws"):
        pytest.skip("This server takes it")
    async with remote.client() as client:
        session = await client.new_session(cwd=".")
        with pytest.raises((ConnectionClosed, RpcError), match="likely cause is the size"):
            await session.prompt("x" * 17 * 2**20)
        if remote.scheme != "ws":
            assert (await session.prompt("next")).text == "next"


@pytest.mark.parametrize(("policy", "choice"), [(allow_all, "yes"), (deny_all, "no")])
async def test_a_permission_is_answered(remote, policy, choice):
    async with remote.client(permissions=policy) as client:
        session = await client.new_session(cwd=".")
        assert (await session.prompt("ask")).text == choice


@pytest.mark.parametrize("server", ["python"], indirect=True)
async def test_a_permission_asked_while_a_session_opens_is_answered(remote, tmp_path):
    (tmp_path / "ask").mkdir()
    async with remote.client(permissions=allow_all) as client:
        assert history(await client.new_session(cwd=tmp_path / "ask")) == "yes"


async def test_a_cancelled_turn_ends_and_the_next_one_works(remote):
    async with remote.client() as client:
        session = await client.new_session(cwd=".")
        async with session.stream("stall") as turn:
            async for update in turn:
                if update.session_update == "agent_message_chunk":
                    await session.cancel()
        assert (turn.result.stop_reason, turn.result.text) == ("cancelled", "waiting")
        assert (await session.prompt("next")).text == "next"


async def test_two_hundred_sessions_run_at_once(remote):
    answers = {}

    async def converse(number):
        session = await client.new_session(cwd=".")
        answers[number] = (await session.prompt(f"session {number}")).text

    async with remote.client() as client, trio.open_nursery() as nursery:
        for number in range(200):
            nursery.start_soon(converse, number)
    assert answers == {number: f"session {number}" for number in range(200)}


@pytest.mark.parametrize(
    ("times", "width", "bytes_per_second"),
    [(3, 0, None), (3000, 0, None), (2, 1_000_000, 750_000)],
    ids=["short", "long", "slow"],
)
async def test_a_loaded_sessions_replay_is_history(remote, times, width, bytes_per_second):
    async with remote.client() as client:
        first = await client.new_session(cwd=".")
        await first.prompt("hello")
        await first.prompt(f"count {times} {width}")
    async with remote.client() as client:
        remote.network.bytes_per_second = bytes_per_second
        session = await client.load_session(first.id, cwd=".")
        assert history(session).split() == ("hello" + counted(times)).split()
        assert (await session.prompt("next")).text == "next"


async def test_a_cut_in_mid_turn_rejects_the_turn(remote):
    async with remote.client() as client:
        session = await client.new_session(cwd=".")
        with pytest.raises(ConnectionClosed, match="was cut") as caught:
            async with session.stream("stall") as turn:
                async for update in turn:
                    if update.session_update == "agent_message_chunk":
                        remote.network.cut()
    assert caught.value.partial.text == "waiting"


async def test_a_half_open_connection_times_out_and_closes(remote):
    async with remote.client(limits=QUICK_CLOSE) as client:
        session = await client.new_session(cwd=".")
        with pytest.raises(RequestTimeout, match="the network may be down") as caught:
            async with session.stream("stall", timeout_ms=1000) as turn:
                async for update in turn:
                    if update.session_update == "agent_message_chunk":
                        remote.network.freeze()
    assert caught.value.partial.text == "waiting"


@pytest.mark.parametrize(
    ("fault", "error"), [("cut", ConnectionClosed), ("freeze", RequestTimeout)]
)
async def test_a_pool_reconnects_and_restores_the_session(remote, fault, error):
    limits = attrs.evolve(QUICK_CLOSE, cancel_grace_seconds=0.5)
    options = {"protocol_version": remote.version, "limits": limits, "timeout_ms": 30_000}
    async with (
        relay.relay_to(remote.port) as remote.network,
        open_pool(remote.url, **options) as pool,
    ):
        session = await pool.new_session(cwd=".")
        first_id, [client] = session.id, pool.clients
        await session.prompt("hello")
        with pytest.raises(error):
            async with session.stream("stall", timeout_ms=1000) as turn:
                async for update in turn:
                    if update.session_update == "agent_message_chunk":
                        getattr(remote.network, fault)()
        await client.wait_closed()
        remote.network.thaw()
        assert (await session.prompt("next")).text == "next"
        assert (session.id, pool.restarts) == (first_id, 1)
