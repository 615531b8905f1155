"""What holds for both remote transports."""

import logging
import socket
import ssl
import sys
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar

import pytest
import trio
import trio.testing

from acp_client import (
    AgentNotStarted,
    ConnectionClosed,
    Limits,
    RequestTimeout,
    RpcError,
    allow_all,
    open_client,
    open_connection,
)
from acp_client.base.threads import poll
from acp_client.testing import AskPermission, Crash, Flood, Say, ScriptedAgent, Stall
from acp_client.transport import remote
from fixtures.memory_sockets import MemoryNetwork
from fixtures.relay import background, listen, relay_to
from fixtures.remote_server import SCHEMES, remote_server

QUICK_CLOSE = Limits(exit_seconds=0.05, exit_status_seconds=0.05)
SECURE = {"ws": "wss", "http": "https"}


@pytest.fixture(params=SCHEMES)
def scheme(request):
    return request.param


def transport(url, **options):
    kind = remote.WebSocketTransport if url.startswith("ws") else remote.HttpTransport
    return kind(url, **options)


@asynccontextmanager
async def session_on(agent, scheme, **options):
    async with (
        remote_server(agent.serve, scheme) as server,
        open_client(server.url, **options) as client,
    ):
        yield server, await client.new_session(cwd=".")


async def failure_to_connect(agent, **options):
    with pytest.raises(AgentNotStarted) as caught:
        async with open_client(agent, **options):
            pass
    return str(caught.value)


def replying(*reply):
    async def intercept(request):
        return reply

    return intercept


@pytest.mark.parametrize("version", [1, 2])
async def test_a_turn_with_a_permission_arrives_in_order(scheme, version):
    agent = ScriptedAgent([Flood(300), AskPermission(allowed=[Say("é\u2028🙂")])])
    options = {"permissions": allow_all, "protocol_version": version}
    async with session_on(agent, scheme, **options) as (_, session):
        result = await session.prompt("go")
    assert result.text == "".join(f"{n} " for n in range(300)) + "\n\né\u2028🙂"


async def test_closing_leaves_no_socket_open(scheme):
    async with remote_server(ScriptedAgent().serve, scheme) as server:
        async with open_client(server.url) as client:
            await (await client.new_session(cwd=".")).prompt("go")
            assert server.network.open_sockets
        await poll(lambda: not server.network.open_sockets)


async def test_large_messages_pass_both_ways(scheme):
    text = "é" * 1_500_000
    async with session_on(ScriptedAgent([Say("{{prompt}}")]), scheme) as (_, session):
        assert (await session.prompt(text)).text == text


@pytest.mark.parametrize("size", [11_000, 1_000_000])
async def test_a_message_over_the_limit_closes_and_names_it(scheme, size):
    agent = ScriptedAgent([Say("x", times=size)])
    limits = Limits(max_message_bytes=10_000, exit_seconds=0.05)
    async with session_on(agent, scheme, limits=limits) as (_, session):
        with pytest.raises(ConnectionClosed, match=r"10,000 bytes.*max_message_bytes"):
            await session.prompt("go")


async def test_an_unread_flood_holds_up_the_agent(scheme):
    line = b'{"jsonrpc":"2.0","method":"_flood","params":"%b"}\n' % (b"x" * 60_000)
    written = 0

    async def flood(pipe):
        nonlocal written
        await pipe.wait_readable()
        pipe.write_nowait(b'{"jsonrpc":"2.0","id":1,"result":{}}\n')
        await unread.wait()
        while written < 200_000_000:
            rest = memoryview(line)
            while rest := rest[pipe.write_nowait(rest) :]:
                await pipe.wait_writable()
            written += len(line)

    unread = trio.Event()
    async with remote_server(flood, scheme) as server, background() as tasks:
        near = transport(server.url)
        await near.start(tasks, QUICK_CLOSE)
        near.write_nowait(b'{"jsonrpc":"2.0","id":1,"method":"initialize"}\n')
        await near.wait_readable()
        near.read_nowait()
        unread.set()
        await near.wait_readable()
        await trio.testing.wait_all_tasks_blocked(0.05)
        assert written < 100_000_000  # the kernel's buffers take some tens of megabytes at most
        assert len(near.read_nowait()) < 2_000_000
        await near.aclose()


async def test_a_cut_rejects_the_turn_and_says_so(scheme):
    async with session_on(ScriptedAgent([Say("so far"), Stall()]), scheme) as (server, session):
        with pytest.raises(ConnectionClosed, match=r"127\.0\.0\.1.*was cut") as caught:
            async with session.stream("go") as turn:
                async for _ in turn:
                    server.network.cut()
    assert caught.value.partial.text == "so far"


async def test_the_last_words_of_an_agent_that_ends_are_delivered(scheme):
    agent = ScriptedAgent([Say("x", times=2_000_000), Crash()])
    async with session_on(agent, scheme) as (_, session):
        why = r"code 1011.*The agent ended|ended the stream"
        with pytest.raises(ConnectionClosed, match=why) as caught:
            await session.prompt("go")
    assert len(caught.value.partial.text) == 2_000_000


async def test_a_half_open_connection_times_out_and_still_closes(scheme):
    async with session_on(ScriptedAgent(), scheme, limits=QUICK_CLOSE) as (server, session):
        server.network.freeze()
        with pytest.raises(RequestTimeout, match="the network may be down"):
            await session.prompt("go", timeout_ms=50)


async def test_keep_alives_are_not_activity(scheme):
    async with remote_server(ScriptedAgent([Stall()]).serve, scheme) as server:
        server.keep_alive_seconds = 0.01
        async with open_client(server.url) as client:
            session = await client.new_session(cwd=".")
            with pytest.raises(RequestTimeout) as caught:
                await session.prompt("go", timeout_ms=150, deadline_ms=20_000)
            await poll(lambda: server.pongs or scheme == "http")
    assert caught.value.reason == "silence"


@pytest.mark.parametrize("is_secure", [False, True])
async def test_a_server_that_never_answers_meets_the_startup_timeout(scheme, is_secure):
    sockets = set()

    async def ignore(stream):
        sockets.add(stream)
        async for _ in stream:
            pass
        sockets.remove(stream)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_secure else None
    async with background() as tasks:
        url = f"{SECURE[scheme] if is_secure else scheme}://127.0.0.1:{await listen(tasks, ignore)}"
        with pytest.raises((AgentNotStarted, RequestTimeout), match="startup_timeout_ms"):
            async with open_client(transport(url, ssl_context=context), startup_timeout_ms=200):
                pass
        await poll(lambda: not sockets)


async def test_a_refused_connection_is_named(scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{unused.getsockname()[1]}/acp"
        assert f"connect to {url}. The connection was refused" in await failure_to_connect(url)


class Resolver(trio.abc.HostnameResolver):
    """Knows no name, so that no test asks a real server."""

    async def getaddrinfo(self, *args, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    async def getnameinfo(self, *args):
        raise NotImplementedError


async def test_a_failed_lookup_is_named(scheme):
    trio.socket.set_custom_hostname_resolver(Resolver())
    assert "DNS lookup failed" in await failure_to_connect(f"{scheme}://agent.invalid/acp")


@pytest.mark.parametrize(
    ("status", "said"), [(200, "HTTP 200"), (401, "401 Unauthorized: no. Check"), (502, "502 Bad")]
)
async def test_a_refusal_names_the_status(scheme, status, said):
    async with remote_server(ScriptedAgent().serve, scheme) as server:
        server.intercept = replying(status, [], b"\x1b[31mno")
        assert said in await failure_to_connect(server.url)


async def test_a_huge_refusal_is_cut_short(scheme):
    async with remote_server(ScriptedAgent().serve, scheme) as server:
        server.intercept = replying(500, [], b"<p>" * 1_000_000)
        said = await failure_to_connect(server.url)
    assert "HTTP 500" in said
    assert len(said) < 500


async def test_tls_is_verified(scheme, monkeypatch, tmp_path):
    async with remote_server(ScriptedAgent().serve, SECURE[scheme]) as server:
        assert "certificate was refused" in await failure_to_connect(server.url)
        assert not server.requests
        async with open_client(transport(server.url, ssl_context=server.ssl_context)) as client:
            assert (await (await client.new_session(cwd=".")).prompt("go")).text
        server.authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        async with open_client(server.url) as client:
            assert not client.closed


async def test_a_redirect_is_not_followed(scheme):
    agent = ScriptedAgent()
    async with (
        remote_server(agent.serve, scheme) as server,
        remote_server(agent.serve, "http") as other,
    ):
        server.intercept = replying(307, [("location", f"{other.url}?key=from-the-server")], b"")
        said = await failure_to_connect(server.url, headers={"Authorization": "Bearer 0123456789"})
    assert f"pointing to {other.url}. Redirects are not followed" in said
    assert not other.requests


async def test_credentials_are_sent_and_never_shown(scheme, caplog):
    caplog.set_level(logging.DEBUG)
    secrets = ["the-password", "the-query-key", "the-api-token", "given-cookie", "server-cookie"]

    async with remote_server(ScriptedAgent().serve, scheme) as server:
        url = server.url.replace("://", "://me:the-password@") + "?key=the-query-key"
        options = {
            "headers": {"X-Auth": "Bearer the-api-token\n"},
            "cookies": {"a": "given-cookie"},
        }
        server.response_headers = [("set-cookie", "b=server-cookie")]
        near = transport(url, **options)
        async with open_client(near) as client:
            await (await client.new_session(cwd=".")).prompt("go")
        server.intercept = replying(403, [], " ".join(secrets).encode())
        said = await failure_to_connect(transport(url, **options))

    first = server.requests[0]
    assert first.target == "/acp?key=the-query-key"
    assert first.headers["authorization"] == "Basic bWU6dGhlLXBhc3N3b3Jk"
    assert first.headers["x-auth"] == "Bearer the-api-token"
    assert first.headers["cookie"] == "a=given-cookie"
    assert near.secrets >= {*secrets, "bWU6dGhlLXBhc3N3b3Jk"}
    assert "httpcore" in caplog.text
    assert [secret for secret in secrets if secret in f"{caplog.text} {said} {near!r}"] == []


async def test_a_jar_carries_cookies_to_the_next_connection(scheme):
    jar = CookieJar()
    async with remote_server(ScriptedAgent().serve, scheme) as server:
        server.response_headers = [("set-cookie", "node=7")]
        for _ in range(2):
            headers = {"Cookie": "node=1; user=me"}
            async with open_client(transport(server.url, cookies=jar, headers=headers)):
                pass
    first, *later = [request.headers["cookie"] for request in server.requests]
    assert (first, set(later)) == ("node=1; user=me", {"node=7; user=me"})


@pytest.mark.parametrize(
    ("options", "error", "said"),
    [
        ({"headers": {"X-Key": "hidden\r\nX-Other: 1"}}, ValueError, "X-Key has a line break"),
        ({"headers": {"X-Key": "hidden-é"}}, ValueError, "printable ASCII"),
        ({"headers": {"X-Key: hidden": ""}}, ValueError, "one word"),
        ({"headers": {"X-Key": b"hidden"}}, TypeError, "must be a string"),
        ({"headers": ["X-Key: hidden"]}, TypeError, "names to values"),
        ({"headers": {"Content-Length": "1"}}, ValueError, "set by the transport"),
        ({"cookies": {"a": "hidden; b=2"}}, ValueError, "semicolons"),
        ({"ssl_context": False}, TypeError, "must be an SSLContext"),
        ({"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, ValueError, "no effect"),
    ],
)
def test_bad_options_are_refused_without_showing_them(scheme, options, error, said):
    with pytest.raises(error, match=said) as caught:
        transport(f"{scheme}://127.0.0.1/acp", **options)
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize("rest", ["", "me:hidden/x@host/", "host:99999/?hidden", "h/\r\nhidden"])
def test_a_bad_url_is_refused_without_showing_it(scheme, rest):
    with pytest.raises(ValueError, match="must look like") as caught:
        transport(f"{scheme}://{rest}")
    assert "hidden" not in str(caught.value)


async def test_a_proxy_only_tunnels_tls(scheme, monkeypatch):
    trio.socket.set_custom_hostname_resolver(Resolver())
    heard = []

    async def refuse(stream):
        heard.append(await stream.receive_some())
        await stream.send_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    def reach(url):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if "s://" in url[2:] else None
        return failure_to_connect(transport(url, headers={"X-Key": "hidden"}, ssl_context=context))

    async with background() as tasks:
        proxy = f"http://127.0.0.1:{await listen(tasks, refuse)}"
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy)
        monkeypatch.setenv("no_proxy", "near.invalid")
        assert "through the proxy" in await reach(f"{SECURE[scheme]}://far.invalid/?hidden")
        assert "DNS" in await reach(f"{SECURE[scheme]}://near.invalid")
        assert "DNS" in await reach(f"{scheme}://far.invalid")
        async with relay_to(await listen(tasks, trio.aclose_forcefully)) as local:
            assert "proxy" not in await reach(f"{SECURE[scheme]}://127.0.0.1:{local.port}")
    assert [request.split(b" HTTP")[0] for request in heard] == [b"CONNECT far.invalid:443"]
    assert b"hidden" not in heard[0]


async def test_raw_output_is_sent_as_whole_lines(scheme):
    agent = ScriptedAgent()
    async with (
        remote_server(agent.serve, scheme) as server,
        open_connection(server.url) as connection,
    ):
        await connection.request("initialize", {"protocolVersion": 1})
        await connection.send_raw(b'{"jsonrpc":"2.0","method":"_one"}\n\n{"jsonrpc":"2.0",')
        await connection.send_raw(b'"method":"_two"}\n')
        await agent.wait_for("_two")
    assert agent.methods == ["initialize", "_one", "_two"]


async def test_a_last_notification_is_sent_before_closing(scheme):
    agent = ScriptedAgent()
    async with remote_server(agent.serve, scheme) as server:
        async with open_client(server.url) as client:
            await client.notify("_goodbye")
        await agent.wait_for("_goodbye")
    assert server.close_codes == [1000] or server.requests[-1].method == "DELETE"


async def test_a_transport_serves_one_connection(scheme):
    async with remote_server(ScriptedAgent().serve, scheme) as server:
        near = transport(server.url)
        async with open_client(near):
            pass
        assert "was used already" in await failure_to_connect(near)


async def test_without_the_extra_the_error_says_what_to_install(scheme, monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx", None)
    assert '"acp-client-sdk[remote]"' in await failure_to_connect(f"{scheme}://127.0.0.1/acp")
    with pytest.raises(ImportError, match=r"needs httpx.*acp-client-sdk\[remote\]"):
        transport(f"{scheme}://127.0.0.1/acp")


async def test_a_message_that_the_server_finds_too_large_is_named_as_the_cause(scheme):
    async with session_on(ScriptedAgent(), scheme) as (server, session):
        server.max_message_bytes = 10_000
        with pytest.raises(
            (ConnectionClosed, RpcError), match=r"likely cause.*size.* 20,\d+ bytes"
        ):
            await session.prompt("x" * 20_000)


async def test_a_cut_after_small_messages_is_not_blamed_on_their_size(scheme):
    async with session_on(ScriptedAgent([Crash()]), scheme) as (_, session):
        with pytest.raises(ConnectionClosed) as caught:
            await session.prompt("go")
    assert "size" not in str(caught.value)


@pytest.mark.parametrize("is_secure", [False, True])
async def test_catching_up_takes_in_what_waits_on_the_socket(scheme, is_secure):
    line = b'{"jsonrpc":"2.0","method":"_late","params":"%b"}\n' % (b"x" * 200_000)

    async def speak(pipe):
        await pipe.wait_readable()
        pipe.write_nowait(b'{"jsonrpc":"2.0","id":1,"result":{}}\n')
        await may_speak.wait()
        rest = memoryview(line)
        while rest := rest[pipe.write_nowait(rest) :]:
            await pipe.wait_writable()
        await trio.sleep_forever()

    trio.socket.set_custom_socket_factory(MemoryNetwork())
    may_speak, scheme = trio.Event(), SECURE[scheme] if is_secure else scheme
    async with remote_server(speak, scheme) as server, background() as tasks:
        near = transport(server.url, ssl_context=server.ssl_context)
        await near.start(tasks, QUICK_CLOSE)
        near.write_nowait(b'{"jsonrpc":"2.0","id":1,"method":"initialize"}\n')
        await near.wait_readable()
        near.read_nowait()
        await near.catch_up()
        may_speak.set()
        await trio.lowlevel.checkpoint()
        assert near.read_nowait() == b""
        await near.catch_up()
        assert near.read_nowait() == line
        await near.aclose()
