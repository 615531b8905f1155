import http.server
import json
import threading

import pytest

from acp_client import ConfigError, load_config
from acp_client.agents import registry as registry_module
from acp_client.agents.registry import load_registry
from acp_client.agents.source import MAX_BYTES
from acp_client.testing import ScriptedAgent
from fixtures.command_line import invoke


def listing(**ways):
    agents = [{"id": name, "distribution": way} for name, way in ways.items()]
    return json.dumps({"version": "1.0.0", "agents": agents}).encode()


LISTING = listing(
    one={"npx": {"package": "@scope/one@1.2.3", "args": ["--acp"], "env": {"A": "1", "B": "2"}}},
    two={"uvx": {"package": "two-acp[cli]==0.4"}},
    three={"binary": {"plan9-mips": {"archive": "https://localhost/a.zip", "cmd": "./a"}}},
    opencode={"npx": {"package": "opencode-ai"}},
)


@pytest.fixture
def config_file(tmp_path):
    (tmp_path / "registry.json").write_bytes(b"\xef\xbb\xbf" + LISTING)
    path = tmp_path / "config.toml"
    path.write_text('registry = "registry.json"\n[agents.one]\ntimeout_ms = 5\nenv.B = "mine"')
    return path


@pytest.fixture
def server():
    done = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            moves = {"/moved": "/good", "/downgraded": f"ftp://127.0.0.1:{server.server_port}/"}
            bodies = {"/good": LISTING, "/huge": b" " * (MAX_BYTES + 1), "/page": b"<html>"}
            if self.path == "/stalled":
                done.wait()
                return
            self.send_response(302 if self.path in moves else 200 if self.path in bodies else 404)
            self.send_header("Location", moves.get(self.path, ""))
            self.end_headers()
            self.wfile.write(bodies.get(self.path, b""))

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        done.set()
        server.shutdown()
        thread.join()


def test_entries_become_launcher_commands_under_the_users_own_settings(config_file):
    config = load_config(config_file)
    one = config.entry("one")
    assert one.command == ("npx", "--yes", "@scope/one@1.2.3", "--acp")
    assert (one.env, one.timeout_ms) == ({"A": "1", "B": "mine"}, 5)
    assert config.entry("two").command == ("uvx", "two-acp[cli]==0.4")
    with pytest.raises(ConfigError, match="Install it yourself"):
        config.entry("three")


def test_a_url_is_fetched_once_and_not_for_an_installed_agent(server, config_file, agent_on_path):
    agent_on_path("opencode", ScriptedAgent())
    config = load_config(config_file, registry=f"{server.url}/moved")
    assert config.entry("opencode").command == ("opencode", "acp")
    assert server.paths == []
    assert [config.entry(name).command[0] for name in ("one", "two")] == ["npx", "uvx"]
    assert server.paths == ["/moved", "/good"]


def test_the_command_runs_a_registry_agent_through_its_launcher(server, config_file, agent_on_path):
    agent_on_path("uvx", ScriptedAgent())
    flags = ["--config", config_file, "--registry", f"{server.url}/good"]
    assert invoke("prompt", "hi", "--agent", "two", *flags).stdout.endswith("You said: hi\n")


@pytest.mark.parametrize("launcher", ["npx", "uvx"])
@pytest.mark.parametrize(
    "package",
    [
        "--call=x",
        "-c",
        "a b",
        "a\n",
        "../a",
        "a/b",
        "git+https://localhost/a",
        "a@npm:b",
        "a.tgz",
        1,
    ],
)
def test_a_package_is_only_ever_a_name_and_a_version(tmp_path, launcher, package):
    path = tmp_path / "registry.json"
    path.write_bytes(listing(a={launcher: {"package": package}}, b={launcher: {"package": "b"}}))
    registry = load_registry(str(path))
    assert list(registry.entries) == ["b"]
    assert "is not a package's name" in registry.unusable["a"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/missing?key=secret", "Not Found"),
        ("/huge", "over the limit"),
        ("/page", "not valid JSON"),
        ("/downgraded", "over https"),
    ],
)
def test_a_bad_fetch_names_its_cause(server, path, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        load_registry(server.url + path)
    assert "secret" not in str(raised.value)


def test_a_stalled_fetch_is_given_up(server, monkeypatch):
    monkeypatch.setattr(registry_module, "FETCH_SECONDS", 0.05)
    with pytest.raises(ConfigError, match=r"took over|timed out"):
        load_registry(f"{server.url}/stalled")


@pytest.mark.parametrize(
    ("saved", "cause"), [('```json\n{"agents": []}\n```', "fence"), ('{"é": 1, // a\n}', "comment")]
)
def test_a_pasted_registry_is_refused_with_its_cause(tmp_path, saved, cause):
    path = tmp_path / "registry.json"
    path.write_text(saved, "utf-8")
    with pytest.raises(ConfigError, match=cause):
        load_registry(str(path))


def test_a_deeply_nested_package_spoils_only_its_entry(tmp_path):
    path, deep = tmp_path / "registry.json", "[" * 1000 + "]" * 1000
    path.write_text(
        f'{{"agents": [{{"id": "a", "distribution": {{"npx": {{"package": {deep}}}}}}}]}}'
    )
    assert "is not a package's name" in load_registry(str(path)).unusable["a"]
