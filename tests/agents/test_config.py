import itertools
import logging
import math
import sys
from pathlib import Path

import pytest

from acp_client import ConfigError, load_config, open_client
from acp_client.agents import config as config_module
from acp_client.agents.entry import AgentEntry
from acp_client.agents.source import MAX_BYTES
from acp_client.api.launch import resolve
from acp_client.testing import ScriptedAgent
from fixtures.systems import linux_only

SAMPLE = """\
timeout_ms = 60_000

[agents.mine]
command = ["my-agent", "--name", "Zoë"]
env = { API_KEY = "secret-value-1" }
timeout_ms = "off"
fallbacks = ["opencode"]
"""


@pytest.fixture(autouse=True)
def own_config(tmp_path, monkeypatch):
    path = tmp_path / "own" / "config.toml"
    path.parent.mkdir()
    monkeypatch.setattr(config_module, "default_path", lambda: path)
    monkeypatch.delenv("ACP_CLIENT_CONFIG", raising=False)
    monkeypatch.delenv("ACP_CLIENT_TIMEOUT_MS", raising=False)
    return path


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "config.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(path)

    return load


LAYERS = ["option", "variable", "entry", "file", "default"]


@pytest.mark.parametrize(("upper", "lower"), list(itertools.combinations(LAYERS, 2)))
def test_the_upper_of_each_two_layers_wins(upper, lower, own_config, monkeypatch):
    values = {upper: 1000, lower: 2000}
    lines = [f"timeout_ms = {values['file']}"] if "file" in values else []
    if "entry" in values:
        lines += ["[agents.opencode]", f"timeout_ms = {values['entry']}"]
    own_config.write_text("\n".join(lines))
    if "variable" in values:
        monkeypatch.setenv("ACP_CLIENT_TIMEOUT_MS", str(values["variable"]))
    launch = resolve("opencode", {"timeout_ms": values.get("option")}, "set on open_client")
    sources = {
        "option": "set on open_client",
        "variable": "set by ACP_CLIENT_TIMEOUT_MS",
        "entry": f"set for [agents.opencode] in {own_config}",
        "file": f"set in {own_config}",
    }
    assert (launch.timeouts.silence.ms, launch.timeouts.silence.source) == (1000, sources[upper])


async def test_a_named_agent_starts_and_sessions_and_calls_outrank_its_entry(
    own_config, agent_on_path
):
    agent_on_path("opencode", ScriptedAgent())
    own_config.write_text("timeout_ms = 70000\n[agents.opencode]\ntimeout_ms = 80000")
    async with open_client("opencode") as client:
        assert client.timeout_ms == 80_000
        assert client.timeouts.silence.source == f"set for [agents.opencode] in {own_config}"
        session = await client.new_session(timeout_ms=90_000)
        assert str(session.timeouts.silence) == "timeout_ms=90000, set on the session"
        for beneath in (client.timeouts, session.timeouts):
            assert (
                str(beneath.for_call({"timeout_ms": 5}).silence) == "timeout_ms=5, set on the call"
            )


def test_the_file_is_read_only_for_a_name_or_when_it_is_passed(own_config):
    own_config.write_text("timeout_ms = 5")
    assert resolve(["agent"], {}, "").timeouts.silence.source == "the default"
    assert resolve(["agent"], {"config": own_config}, "").timeouts.silence.ms == 5


def test_the_argument_outranks_the_variable_which_outranks_the_users_file(
    own_config, tmp_path, monkeypatch
):
    for number, path in enumerate([own_config, tmp_path / "b", tmp_path / "c"], 1):
        path.write_text(f"timeout_ms = {number}")
    assert load_config().timeout_ms == 1
    monkeypatch.setenv("ACP_CLIENT_CONFIG", str(tmp_path / "b"))
    assert load_config().timeout_ms == 2
    assert load_config(tmp_path / "c").timeout_ms == 3


@linux_only
def test_the_working_directory_is_never_searched(tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ACP_CLIENT_CONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    (tmp_path / "acp-client").mkdir()
    for name in ("config.toml", "acp-client.toml", "acp-client/config.toml"):
        (tmp_path / name).write_text("timeout_ms = 1")
    assert load_config().timeout_ms is None
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert load_config().timeout_ms == 1


def test_only_a_named_file_must_exist(tmp_path):
    assert load_config().entry("gemini").command == ("gemini", "--acp")
    with pytest.raises(ConfigError, match=r"nowhere\.toml cannot be read"):
        load_config(tmp_path / "nowhere.toml")


@pytest.mark.parametrize(
    "saved",
    [SAMPLE, "\ufeff" + SAMPLE.replace("\n", "\r\n"), f"\n\n{SAMPLE.rstrip()}  \t"],
    ids=["clean", "windows", "blank"],
)
def test_a_file_loads_however_it_was_saved(load, saved):
    config = load(saved)
    entry = config.entry("mine")
    assert (config.timeout_ms, entry.timeout_ms) == (60_000, math.inf)
    assert (entry.command, entry.fallbacks) == (("my-agent", "--name", "Zoë"), ("opencode",))
    assert entry.env == {"API_KEY": "secret-value-1"}


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (SAMPLE.encode("utf-16"), "not UTF-8"),
        (SAMPLE.encode("cp1252"), r"not UTF-8 \(line 4\)"),
        ("timeout_ms = off", "not valid TOML.*line 1.*in quotes"),
        ("\r\ntimeout_ms =\xa05", "line 2.*no-break space"),
        ("registry = \u201ca\u201d", "left double quotation mark"),
        (f"```toml\n{SAMPLE}```", "Markdown fence"),
        (SAMPLE.replace("\n", "\r"), "LF or CRLF"),
        ('[agents.a]\ncommand = ["C:\\Users\\a.exe"]', "single quotes"),
        ("timeout_ms = 0", 'above zero.*"off"'),
        ("timeout_ms = true", "above zero"),
        ('[[agents]]\nname = "a"', r"\[agents.NAME\]"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("timeout_ms" + ".a" * 1100 + " = 1", "timeout_ms must be|1000 parts"),
        ("registry" + ".a" * 1100 + " = 1", "registry must be|1000 parts"),
        (" " * (MAX_BYTES + 1), "over the limit"),
    ],
    ids=range(15),
)
def test_an_unusable_file_is_refused_with_its_cause(load, saved, cause):
    with pytest.raises(ConfigError, match=cause):
        load(saved)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('comand = ["a"]', "Did you mean command"),
        ('command = "a --key secret-value-1"', "list of strings"),
        ('command = ["a"]\nargs = ["b"]', "no args setting"),
        ("command = []", "name a program"),
        ('command = ["C:\\tools\\new.exe"]', "single quotes"),
        ("timeout_ms = 5", "needs a command or a url"),
        ('command = ["a"]\ndeadline_ms = -1', "deadline_ms must be"),
        ('command = ["a"]\nactivity = "all"', "activity must be"),
        ('command = ["a"]\ninherit_env = "false"', "true or false"),
        ('command = ["a"]\nenv = { KEY = ["secret-value-1"] }', "env.KEY must be a string"),
        ('command = ["a"]\nenv = "KEY=secret-value-1"', "must be a table"),
        ('command = ["a"]\nurl = "ws://localhost"', "both url and command"),
        ('command = ["a"]\nheaders = { A = "secret-value-1" }', "headers but no url"),
        ('url = "localhost?key=secret-value-1"', "must begin with"),
    ],
)
def test_a_bad_entry_is_an_error_only_for_whoever_asks_for_it(load, caplog, body, cause):
    config = load(f"[agents.z]\ncommand = ['z']\n[agents.bad]\n{body}\n[agents.a]\ncommand = ['a']")
    assert list(config.entries) == ["z", "a"]
    with pytest.raises(ConfigError, match=rf"\[agents.bad\].*{cause}") as raised:
        config.entry("bad")
    assert cause in caplog.text
    assert "secret-value-1" not in f"{raised.value} {caplog.text} {config}"


def test_one_warning_sums_up_and_a_broken_entry_hides_its_built_in(load, caplog):
    config = load("timeout = 5\n[agents.claude]\ntimeout_ms = 0\n[agents.b]\ncwd = 1")
    [warning] = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    for part in ("3 in all", "Did you mean timeout_ms", "[agents.claude]", "[agents.b]"):
        assert part in warning
    with pytest.raises(ConfigError):
        config.entry("claude")


def test_relative_paths_start_at_the_file(load, tmp_path):
    entry = load('[agents.a]\ncommand = ["bin/a", "b/c"]\ncwd = "work"').entry("a")
    assert (entry.command, entry.cwd) == ((str(tmp_path / "bin/a"), "b/c"), str(tmp_path / "work"))


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("opencod", "Did you mean opencode"),
        ("opencode acp --key secret-value-1", "argv list"),
        (sys.executable, "after --"),
        ("localhost:3000/acp", "begins with ws://"),
    ],
    ids=["misspelt", "command line", "program", "address"],
)
def test_an_unknown_name_gets_advice_and_the_known_names(load, name, advice):
    with pytest.raises(ConfigError, match=f"(?s){advice}.*mine, claude") as raised:
        load(SAMPLE).entry(name)
    assert "secret-value-1" not in str(raised.value)


def test_no_secret_is_in_a_repr_or_a_listing(load):
    config = load(
        SAMPLE
        + "[agents.flags]\ncommand = ['a', '--api-key', 'secret-2', '--token=secret-3', 'kept']\n"
        + "[agents.far]\nurl = 'wss://me:secret-4@localhost/acp?t=secret-5'\nheaders.A = 'secret-6'"
    )
    assert "secret" not in repr(config.entries)
    assert config.entry("flags").shown == "a --api-key *** --token=*** kept"
    assert config.entry("far").shown == "wss://***@localhost/acp?***"


@pytest.mark.parametrize(
    ("word", "shown"),
    [
        ("Authorization: Bearer hidden", "Authorization:***"),
        ("--header=X-Api-Key:hidden", "--header=X-Api-Key:***"),
        ("--env=API_KEY=hidden", "--env=API_KEY=***"),
        ("--url=https://me:hidden@localhost/?k=hidden", "--url=https://***@localhost/?***"),
        ("postgres://me:hidden@localhost/db", "postgres://***@localhost/db"),
        ("--model=is it?", "'--model=is it?'"),
    ],
)
def test_a_credential_inside_an_argument_is_not_listed(load, word, shown):
    assert load(f"[agents.a]\ncommand = ['a', '{word}']").entry("a").shown == f"a {shown}"


@pytest.mark.parametrize("name", ["wws://me:hidden@localhost", "localhost/acp?token=hidden"])
def test_a_mistyped_url_is_not_repeated_with_its_credential(load, name):
    with pytest.raises(ConfigError, match="no agent named") as raised:
        load(SAMPLE).entry(name)
    assert "hidden" not in str(raised.value)


def test_a_config_file_of_the_first_release_opens_whole():
    config = load_config(Path(__file__).parent / "samples/config-1.toml")
    assert (config.timeout_ms, config.broken) == (300_000, {})
    assert config.entry("opencode").tool_timeout_ms == 1_800_000
    assert config.entry("review") == AgentEntry(
        "review",
        ("gemini", "--acp"),
        env={"GEMINI_MODEL": "gemini-2.5-flash"},
        deadline_ms=600_000,
        fallbacks=("opencode",),
    )
    assert config.entry("team") == AgentEntry(
        "team",
        url="wss://agents.example.com/acp",
        headers={"Authorization": "Bearer ..."},
        timeout_ms=math.inf,
    )


def test_an_entry_names_its_mode_its_state_and_its_mcp_servers(load, tmp_path):
    entry = load("""
        [agents.qwen]
        mode = "plan"
        state = ["~/.qwen", "cache"]
        mcp_servers.db = { command = ["db-mcp", "-r"], env = { KEY = "secret-value-2" } }
        mcp_servers.wiki = { url = "https://wiki.example.com/mcp" }
    """).entry("qwen")
    assert (entry.mode, entry.state) == (
        "plan",
        (str(Path.home() / ".qwen"), str(tmp_path / "cache")),
    )
    key = {"name": "KEY", "value": "secret-value-2"}
    assert entry.mcp_servers == (
        {"name": "db", "command": "db-mcp", "args": ["-r"], "env": [key]},
        {"type": "http", "name": "wiki", "url": "https://wiki.example.com/mcp", "headers": []},
    )
    assert "secret" not in repr(entry)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mode = 1", "mode must be"),
        ("state = [1]", "state must be a path"),
        ("mcp_servers = ['db']", "must be a table"),
        ("mcp_servers.db = {}", "mcp_servers.db: It needs a command"),
        ("mcp_servers.db = { command = ['x'], args = [] }", "no args setting"),
    ],
)
def test_a_bad_mode_state_or_server_names_its_cause(load, line, cause):
    assert cause in load(f"[agents.qwen]\n{line}").broken["qwen"]
