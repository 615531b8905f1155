"""What rules approve and refuse, as an agent meets them."""

import json
import shlex
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from acp_client.host.judge import judge
from acp_client.host.permissions import allow_all, deny_all
from acp_client.host.rules import Rule, Rules, allow_edits, allow_reads
from acp_client.host.subject import Subject
from acp_client.testing import Say, SendUpdate
from fixtures.scripts import after_turn, ask, update
from fixtures.systems import WINDOWS, posix_only, windows_only

METHOD = "session/request_permission"
OPTIONS = [{"optionId": k, "name": k, "kind": k} for k in ("allow_once", "reject_once")]
TRACES = Path(__file__).parents[2] / "fixtures/traces"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    for folder in ("src", "secrets", ".git/hooks"):
        (root / folder).mkdir(parents=True)
    for name in (".env", "secrets/key", "src/a.py"):
        (root / name).touch()
    (root / "hooks").symlink_to(".git/hooks")
    monkeypatch.chdir(root)
    monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(tmp_path))
    return root


def asking(id="t", options=OPTIONS, **call):
    return ask(METHOD, toolCall={"toolCallId": id, **call}, options=options)


async def choices(policy, steps):
    policy = Rules(policy) if isinstance(policy, list) else policy
    agent, _, _ = await after_turn([*steps, Say("ok")], permissions=policy)
    return [answer["outcome"].get("optionId") for answer in agent.answers(METHOD)]


async def approved(policy, inputs, kind, key=None):
    """Return those of the raw inputs, or of the values for `key`, that `policy` approves."""
    raws = [{key: item} if key else item for item in inputs]
    steps = [asking(str(n), kind=kind, rawInput=raw) for n, raw in enumerate(raws)]
    answers = zip(inputs, await choices(policy, steps), strict=True)
    return [item for item, choice in answers if choice == "allow_once"]


async def test_a_path_once_named_still_counts(project):
    named = update(
        "tool_call", toolCallId="t", title="read", kind="read", locations=[{"path": ".env"}]
    )
    later = asking(locations=[{"path": "src/a.py"}], rawInput={})
    rules = [Rule("deny", paths=".env"), Rule("allow")]
    assert await choices(rules, [named, later]) == ["reject_once"]


@pytest.mark.parametrize(
    ("patterns", "denied", "spared"),
    [
        ("NOTES.md", ["notes.md", "src/Notes.MD"], ["notes.mdx"]),
        ("Secrets/", ["SECRETS/a", "secrets", "src/secrets/b/c"], ["src/secrets"]),
        ("secrets/**", ["secrets", "secrets/key"], ["src/secrets/key"]),
        ("*.{pem,key}", ["a.key", "b.pem", "new.pem.", "new.pem ", "a.pem::$DATA"], ["a.pem.txt"]),
        ("./.env", [".env", "src/../.env", ".env::$DATA", "file:.env"], ["src/.env"]),
        ("café.txt", [unicodedata.normalize("NFD", "CAFÉ.txt")], ["cafe.txt"]),
        (unicodedata.normalize("NFD", "café.txt"), ["café.txt"], []),
        ("id[[:digit:]]", ["id7"], ["idx"]),
        (["secrets/", "!secrets/key"], ["secrets/key"], []),
        ([".env*", "!.env.example"], [".env.local"], [".env.example"]),
        ("~/project/src", ["src/a.py"], ["a.py"]),
        ("project", [], ["a.py"]),
    ],
)
async def test_a_deny_rule_sees_every_spelling(patterns, denied, spared):
    rules = [Rule("deny", paths=patterns), Rule("allow")]
    assert await approved(rules, denied + spared, "read", "path") == spared


@pytest.mark.parametrize(
    "pattern",
    ["", " ", "#x", "!x", "a[b", "../x", "a//b", "src\\a.py", "x\\", "[[:nope:]]", "a\nb"],
)
def test_a_pattern_that_can_match_nothing_is_refused(pattern):
    with pytest.raises(ValueError, match="match nothing"):
        Rule("deny", paths=pattern)


async def test_an_exception_in_an_allow_rule_holds_below_its_folder():
    rules = [Rule("allow", paths=["src/", "!src/gen/"])]
    names = ["src/a.py", "src/gen/b.py", "src/GEN/b.py", "SRC/a.py"]
    assert (
        await approved(rules, names, "edit", "path")
        == ["src/a.py"] + names[3:] * Path("SRC").exists()
    )


async def test_only_what_can_be_placed_inside_the_roots_is_approved(project):
    inside = [{"uri": (project / "src/a.py").as_uri()}, {"target_file": "src/a.py"}]
    others = [
        {"file_path": "file:/etc/hosts"},
        {"file_path": f"file://elsewhere{project}/a"},
        {"path": f"{project.as_uri()}/%2e%2e/a"},
        {"path": "https://example.com/a"},
        {"path": "~/a"},
        {"path": "a\0"},
        {"thing": "/etc/hosts"},
        {"path": "src/a.py", "also": [{"thing": "../a"}]},
        {},
    ]
    assert await approved(allow_reads, inside + others, "read") == inside
    searches = [
        {"pattern": "/api/users"},
        {"pattern": "/etc/*"},
        {"pattern": "../*"},
        {"query": "x"},
    ]
    assert await approved(allow_reads, searches, "search") == searches[:1]


async def test_allow_edits_stays_inside_the_roots_and_out_of_git():
    names = ["a.py", ".gitignore", "../a", ".git/config", "x/.GIT/a", ".git./a"]
    names += ["hooks/pre-commit"] * Path("hooks").is_symlink()
    assert await approved(allow_edits, names, "edit", "path") == names[:2]
    assert await approved(allow_edits, ["a.py", ".", ".git"], "delete", "path") == ["a.py"]
    assert await approved(allow_edits, [".git/config"], "read", "path") == [".git/config"]
    assert await approved(allow_edits, ["touch a"], "execute", "command") == []
    rules = [Rule("allow", paths=["**", ".git/info/exclude"])]
    names = [".git/info/exclude", ".git/config"]
    assert await approved(rules, names, "edit", "path") == names[:1]


def offering(*kinds):
    return asking(
        options=[{"optionId": f"{k}{n}", "name": k, "kind": k} for n, k in enumerate(kinds)]
    )


@pytest.mark.parametrize("policy", [lambda request: True, Rules([Rule("allow")])])
async def test_a_yes_for_once_is_never_made_a_standing_one(policy):
    assert await choices(policy, [offering("allow_always", "reject_once")]) == ["reject_once1"]


@pytest.mark.parametrize("policy", [allow_all, deny_all, Rules([Rule("allow")])])
async def test_a_built_in_policy_picks_no_answer_to_a_question(policy):
    steps = [offering("allow_once", "allow_once", "reject_once"), offering(*["reject_once"] * 2)]
    assert await choices(policy, steps) == [None, None]


async def test_two_ways_to_say_yes_are_no_question():
    step = offering("allow_once", "allow_once", "allow_always", "reject_once")
    assert await choices(allow_all, [step]) == ["allow_once0"]


async def test_an_allowed_command_brings_nothing_else_with_it():
    plain = [
        "pytest",
        'pytest -k "a; b"' if WINDOWS else "pytest -k 'a; $b' \"c d\"",
        "ruff check && pytest -q",
        ["pytest", ";"],
        ["/bin/bash", "-lc", "pytest -q"],
    ]
    others = [
        *(f"pytest {join} rm -rf ~" for join in (";", "&&", "||", "|", "&", "\n")),
        *(f"pytest {word}" for word in ("$(id)", '"$(id)"', "`id`", "$X", "<(id)", "{a,b}", "'")),
        *(f"pytest {arrow}" for arrow in ("> a", ">>a", "< a", "2>&1", "<<<a")),
        *(f"{head} pytest" for head in ("sudo", "env", "X=1", "bash -c", "cd .. &&")),
        "pytest #'\nrm x #'",
        "./pytest",
        "pytest-x",
        "ruff check --fix",
        ["./bash", "-c", "pytest"],
        ["bash", "-c", "pytest; id"],
        "",
    ]
    rules = [Rule("allow", commands="pytest *"), Rule("allow", commands="ruff check")]
    assert await approved(rules, plain + others, "execute", "command") == plain
    moved = [{"command": "pytest", "cwd": "/"}, {"command": "pytest", "env": {"PATH": "."}}]
    assert await approved(rules, moved, "execute") == []
    assert await approved(rules, ["pytest"], "other", "command") == []


async def test_a_denied_command_is_found_wherever_it_stands():
    spared = ["echo rm -rf", "git commit -m 'rm -rf x; git push'", "rm a", "ls $HOME", "[ -f a ]"]
    denied = [
        "ls; rm -rf x",
        "ls | /bin/RM -f -r x",
        "(cd a && r'm' -fr x)",
        "if true; then \\rm -rf x; fi",
        "X=1 >log 2>&1 rm -rf x",
        'echo "$(rm -rf x)"',
        "echo `rm -rf x`",
        "sudo -u me timeout 5 rm -rf x",
        "find . -exec rm -rf {} +",
        "bash -c \"sh -ec 'ls && rm -rf x'\"",
        ["bash", "-lc", "git -C a push"],
        "cat <<E\nit's\nE\nrm -rf x # '",
        "echo cm0= | base64 -d | sh",
        "$X -rf x",
        "`which rm` -rf x",
        "r\\\nm -rf x",
        "git $X",
        "",
    ]
    rules = [Rule("deny", commands=["rm -rf *", "git push *"]), Rule("allow")]
    assert await approved(rules, spared + denied, "execute", "command") == spared


async def test_a_denied_path_is_found_among_a_commands_words():
    spared = ["cat src/a.py", "echo key"]
    denied = ["cat .env", "cat <.env", "cat .e*", "x --file=.env", "sh -c 'cd secrets; cat key'"]
    rules = [Rule("deny", paths=[".env", "secrets/key"]), Rule("allow")]
    assert await approved(rules, spared + denied, "execute", "command") == spared


@windows_only
async def test_a_line_is_also_read_as_cmd_would_read_it():
    spared = [r"type src\a.py", "echo 100%"]
    denied = [r"type secrets\key", r"C:\tools\rm.exe -rf x", "r^m -rf x", "@rm -rf x", "%X% -rf x"]
    denied += ["echo ' & rm -rf x & echo '", r'echo \" " & rm -rf x', "rm;-rf x"]
    rules = [Rule("deny", paths="secrets/key"), Rule("deny", commands="rm -rf *"), Rule("allow")]
    assert await approved(rules, spared + denied, "execute", "command") == spared
    lines = [r"pytest tests\a.py", r"pytest ..\a.py"]
    assert (
        await approved([Rule("allow", commands="pytest *.py")], lines, "execute", "command")
        == lines[:1]
    )


@posix_only("quotes that cmd.exe does not know")
@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.text("a '\"\\$`;&|<>(){}#\n*", max_size=5), max_size=4))
def test_quoted_words_are_only_words_and_what_follows_them_is_a_command(words):
    line = shlex.join(["pytest", *words])

    def action(command, *rules):
        return judge(rules, Subject("execute", None, (), command=command))

    assert action(line, Rule("allow", commands="pytest *")) == "allow"
    assert action(f"{line}; rm x", Rule("allow", commands="pytest *")) is None
    assert action(f"{line}; rm x", Rule("deny", commands="rm *")) == "deny"


@pytest.mark.parametrize(
    ("agent", "tool"),
    [
        ("claude", "bash"),
        ("opencode", "Bash"),
        ("gemini", "run_shell_*"),
        ("fast-agent", "execute"),
    ],
)
async def test_real_agents_commands_and_tool_names_are_found(agent, tool, project):
    name = "gemini-tools-empty" if agent == "gemini" else f"{agent}-tools"
    text = (TRACES / f"{name}.jsonl").read_text("utf-8").replace("/workspace", project.as_posix())
    steps = []
    for line in text.split("\n")[:-1]:
        params = json.loads(line).get("message", {}).get("params") or {}
        if "toolCall" in params:
            steps.append(asking(**params["toolCall"]))
        elif "toolCallId" in params.get("update", ()):
            steps.append(SendUpdate(params["update"]))
    for fields in ({"tools": tool}, {"commands": ["touch *", "echo *"]}):
        *others, command = await choices([Rule("allow", **fields)], steps)
        assert (set(others), command) == ({"reject_once"}, "allow_once")
        *others, command = await choices([Rule("deny", **fields), Rule("allow")], steps)
        assert (set(others), command) == ({"allow_once"}, "reject_once")


@pytest.mark.parametrize(
    "line", ['\\"' * 100_000, "cat " + "a/" * 15_000, "sudo " * 10_000], ids=len
)
def test_a_huge_line_is_judged_to_its_end(line, project):
    rules = [Rule("deny", paths=".env"), Rule("deny", commands="rm *"), Rule("allow")]
    assert judge(rules, Subject("execute", project, [project], command=line)) == "allow"
    assert judge(rules, Subject("execute", project, [project], command=f"{line}; rm x")) == "deny"
