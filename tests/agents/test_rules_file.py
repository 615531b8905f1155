import pytest

from acp_client import ConfigError, Rule, Rules, allow_all, deny_all, load_config
from acp_client.agents.rules_file import load_rules
from acp_client.host.confinement import sandbox_for
from acp_client.host.rules import allow_edits, allow_reads
from acp_client.testing import CallTool
from fixtures.scripts import after_turn

SAMPLE = """\
# For CI
[[rules]]
action = "deny"
paths = [".env", "*.pem"]

[[rules]]
action = "allow"
tools = "Bash"
commands = ["pytest *"]
"""


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "a.toml").write_bytes(text.encode())
        return tmp_path / "a.toml"

    return write


@pytest.mark.parametrize("text", [SAMPLE, "\ufeff" + SAMPLE.replace("\n", "\r\n")])
def test_a_rules_file_and_the_config_file_give_the_same_rules(file, text):
    rules = Rule("deny", paths=[".env", "*.pem"]), Rule("allow", tools="Bash", commands="pytest *")
    assert load_rules(file(text), ask=allow_all) == Rules(rules, ask=allow_all)
    assert load_config(file(text)).rules == rules
    own = text.replace("[[", "[[agents.claude.")
    assert load_config(file(own)).entry("claude").rules == rules


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"allow"', '"permit"', "line 7: rule 2: action must be"),
        ("commands", "command", "line 9: rule 2: .* Did you mean commands"),
        ('action = "allow"', "", "line 6: rule 2: It needs action"),
        ('["pytest *"]', "[]", "line 9: .*empty"),
        ("pytest *", "a; b", "line 9: .*one command"),
        ('"Bash"', '"Bash(ls)"', "line 8: .*one tool's name"),
        ('"Bash"', "7", "line 8: .*in quotes"),
        ('"*.pem"', '"../x"', "line 4: rule 1: .*match nothing"),
        ('", "', ", ", "line 4: .*several patterns"),
        ('"deny"', "deny", "line 3, column 10"),
        ("[[rules]]", "[[rule]]", "line 2: 'rule' is outside"),
        (SAMPLE, '\n[rules]\naction = "deny"', r"line 2: .*headed \[\[rules"),
        (
            SAMPLE,
            'rules = [\n{action = "deny"},\n{action = "deny", kinds = "x"}]',
            "line 3: rule 2",
        ),
        (SAMPLE, "# nothing", "no rule"),
    ],
)
def test_a_slip_is_an_error_with_its_line(file, old, new, message, ending):
    with pytest.raises(ConfigError, match=message):
        load_rules(file(SAMPLE.replace(old, new).replace("\n", ending)))


def test_a_bad_rule_in_the_config_file_is_never_passed_over(file):
    bad = SAMPLE.replace("tools", "tool")
    with pytest.raises(ConfigError, match="line 8"):
        load_config(file(bad))
    with pytest.raises(ConfigError, match="line 8"):
        load_config(file(bad.replace("[[", "[[agents.claude."))).entry("claude")
    with pytest.raises(ConfigError, match="Did you mean rules"):
        load_config(file(SAMPLE.replace("[[rules", "[[rule")))


@pytest.mark.parametrize(
    ("given", "refused"),
    [
        (None, [".env", "b"]),
        (allow_all, [".env"]),
        (deny_all, [".env", "a", "b"]),
        (allow_reads, [".env", "a", "b"]),
        (Rules(ask=lambda request: request.title == "b"), [".env"]),
    ],
)
async def test_the_config_files_rules_never_loosen_a_policy_that_was_passed(file, given, refused):
    path = file('rules = [{action = "deny", paths = ".env"}, {action = "allow", paths = "a"}]')
    steps = [CallTool(name, kind="edit", path=name, ask=True) for name in (".env", "a", "b")]
    _, _, result = await after_turn(steps, permissions=load_config(path).policy(None, given))
    assert [call.title for call in result.refused] == refused


@pytest.mark.parametrize(
    ("policy", "write"),
    [
        (None, []),
        (allow_reads, []),
        (allow_edits, ["."]),
        (allow_all, ["."]),
        (Rules([Rule("allow", "edit", ["src/**", "src/new/*.py"])]), ["src"]),
        (Rules([Rule("allow", commands="pytest *")]), ["."]),
    ],
)
def test_a_sandbox_opens_only_what_the_policy_might_change(tmp_path, policy, write):
    (tmp_path / "src").mkdir()
    assert sandbox_for(policy, [tmp_path]).write == tuple(tmp_path / name for name in write)


def test_a_sandbox_hides_what_the_policy_would_never_let_be_read(tmp_path):
    rules = [
        Rule("deny", paths=["/top", "*.{pem,key}", "id[[:digit:]]"]),
        Rule("deny", "read", [".env*", "!.env.example", "!a.pem"]),
        Rule("deny", "edit", "lock"),
    ]
    sandbox = sandbox_for(Rules(rules), [tmp_path])
    shown = ["sub/top", ".env.example", "lock"]
    names = ["top", "a.pem", "sub/b.key", "id1", ".env", *shown]
    assert [name for name in names if sandbox.can_read(tmp_path / name)] == shown
