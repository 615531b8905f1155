import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import attrs
import psutil
import pytest

from acp_client import AgentNotStarted, Limits, StdioTransport
from acp_client.changes.places import reverted_folder
from acp_client.process import seatbelt
from acp_client.process.sandbox import Sandbox
from acp_client.process.tree import ProcessTree
from fixtures.processes import HASTY, PATIENT, alive, misbehave, read_line, read_to_end, running
from fixtures.systems import linux_only, posix_only, windows_only

confining = posix_only("the sandbox")


@pytest.fixture
def work(tmp_path):
    for name in ("a.txt", ".env", "sub/.env", "sub/k.pem", "conf/prod/key", "../outside/note"):
        path = tmp_path / "work" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")
    return tmp_path / "work"


async def output(script, sandbox, cwd, **options):
    argv = ["sh", "-c", script] if isinstance(script, str) else script
    async with running(argv, sandbox=sandbox, cwd=cwd, **options) as transport:
        return (await read_to_end(transport))[0].decode()


async def possible(sandbox, cwd, **attempts):
    """Return the names of those shell commands that succeed."""
    lines = [f"({command}) >/dev/null 2>&1 && echo {name}" for name, command in attempts.items()]
    return (await output("\n".join(lines), sandbox, cwd)).split()


@confining
async def test_only_the_folders_in_write_can_be_changed(work):
    (work / "way-out").symlink_to("../outside")
    assert await possible(
        Sandbox(write=[work]),
        work,
        inside="echo x > new && mv new sub/ && rm a.txt",
        reading="cat ../outside/note",
        scratch='echo x > "${TMPDIR:-/tmp}/scratch" && echo x > /dev/null',
        outside="echo x > ../outside/note",
        linked="echo x > way-out/note",
        hard_linked="ln ../outside/note mine && echo x > mine",
        removing="rm ../outside/note",
    ) == ["inside", "reading", "scratch"]
    assert (work / "sub/new").exists()
    assert (work / "../outside/note").read_text() == "content"


@confining
@pytest.mark.parametrize("writable", [True, False])
async def test_the_system_and_the_predicates_hide_the_same_files(work, writable):
    (work / "alias").symlink_to(".env")
    (work / "target").write_text("content")
    (work / "link.pem").symlink_to("target")
    (work / "public.pem").write_text("content")
    hide = [".env", "*.pem", "!public.pem", "./conf/prod/", f"{work.parent}/out*/note"]
    sandbox = Sandbox(write=[work][:writable], hide=hide)
    names = ["a.txt", "public.pem", ".env", "sub/.env", "sub/k.pem", "conf/prod/key", "alias"]
    names += ["target", "link.pem", "../outside/note"]
    script = 'for f; do cat "$f" >/dev/null && echo "r:$f"; (: >> "$f") && echo "w:$f"; done'
    async with running(["sh", "-c", script, "sh", *names], sandbox=sandbox, cwd=work) as agent:
        seen = set((await read_to_end(agent))[0].decode().split())
    assert seen == {f"{verb}:{name}" for verb in "rw"[: 1 + writable] for name in names[:2]}
    said = {f"r:{name}" for name in names if agent.sandbox.can_read(work / name)}
    assert seen == said | {f"w:{name}" for name in names if agent.sandbox.can_write(work / name)}


@confining
@pytest.mark.parametrize(
    ("pattern", "name"),
    [(".env", "a\nb/.env"), ("[\\]]", "]"), ("key[[:digit:]]", "key1"), ("conf/**", "conf/x/y")],
)
async def test_a_pattern_hides_all_that_it_would_match_in_a_rule(work, pattern, name):
    (work / name).parent.mkdir(exist_ok=True)
    (work / name).write_text("content")
    sandbox = Sandbox(write=[work], hide=[pattern])
    assert not sandbox.can_read(work / name)
    assert await output(["cat", name, "a.txt"], sandbox, work) == "content"


@confining
async def test_a_pattern_that_can_match_nothing_is_refused(work, nursery):
    agent = StdioTransport(["true"], cwd=work, sandbox=Sandbox(hide=["key["]))
    with pytest.raises(AgentNotStarted, match=r"'key\[', in hide, can match nothing"):
        await agent.start(nursery, Limits())


@confining
async def test_a_hidden_file_cannot_be_moved_out_of_hiding(work):
    assert await possible(
        Sandbox(write=[work], hide=[".env", "conf/prod/key"]),
        work,
        renamed="mv .env plain",
        linked="ln .env plain",
        folder_renamed="mv conf/prod conf/other",
        top_renamed="mv conf other",
        unrelated="mv a.txt b.txt",
    ) == ["unrelated"]


@confining
async def test_what_one_command_rearranges_stays_hidden_from_the_next(work):
    (work / "link.pem").symlink_to("a.txt")
    (work / "late").mkdir()
    sandbox = Sandbox(write=[work], hide=["*.pem", "!public/*.pem"])
    script = "rm link.pem; mv sub public; ln -s ../../outside late/.git"
    async with running(["sh", "-c", script], sandbox=sandbox, cwd=work) as agent:
        await read_to_end(agent)
    (work / "late/new.pem").write_text("content")
    assert not agent.sandbox.can_read(work / "late/new.pem")
    tree = ProcessTree(PATIENT, agent.sandbox)
    with await tree.start(["sh", "-c", "cat a.txt */*.pem"], str(work), os.environ) as popen:
        await tree.wait()
        await tree.stop()
        assert popen.stdout.read() == b""
    assert os.listdir(work / "../outside") == ["note"]


@linux_only
@pytest.mark.parametrize("writable", [True, False])
@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("echo secret >new.pem", "new.pem"),
        ("echo secret >draft; mv draft .env", ".env"),
        ("rm sub/.env; echo secret >sub/.env", "sub/.env"),
        ("mkdir -p p/q; echo secret >p/q/.env", "p/q/.env"),
        ("mv ../outside moved; mv moved/note moved/.env", "moved/.env"),
        ("rm -r conf/prod; mkdir conf/prod; echo secret >conf/prod/key", "conf/prod/key"),
        ("echo secret >target; ln -s target link.pem", "target"),
        ("mkdir -p ../outside/p/q; echo secret >../outside/p/q/key", "../outside/p/q/key"),
        ("mkdir ../keys2; echo secret >../keys2/key", "../keys2/key"),
    ],
)
async def test_what_appears_later_is_hidden_from_the_next_message_on(
    work, writable, change, name, caplog
):
    hide = [".env", "*.pem", "./conf/prod/", work.parent / "outside/p/q", f"{work.parent}/k*/key"]
    sandbox = Sandbox(write=[work][:writable], hide=hide)
    script = 'while read f; do cat "$f" >/dev/null && echo read || echo refused; done'
    async with running(["sh", "-c", script], sandbox=sandbox, cwd=work) as agent:

        async def attempt(name):
            assert agent.write_nowait(f"{name}\n".encode())
            return await read_line(agent)

        assert await attempt("a.txt") == "read"
        subprocess.run(["sh", "-ec", f"{change}; echo >plain"], cwd=work, check=True)
        assert [await attempt(name), await attempt("plain")] == ["refused", "read"]
    assert (work / name).read_text()
    assert not caplog.records


@linux_only
async def test_a_command_that_is_sent_nothing_loses_sight_of_a_later_file_too(work):
    script = "echo ready; until [ -c late.pem ]; do sleep .01; done; cat late.pem a.txt"
    async with running(["sh", "-c", script], sandbox=Sandbox(hide=["*.pem"]), cwd=work) as agent:
        await read_line(agent)
        (work / "late.pem").write_text("secret")
        assert (await read_to_end(agent))[0] == b"content"


@confining
async def test_what_a_revert_has_archived_is_hidden_too(work, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(work.parent))
    archive = reverted_folder() / "a.tar"
    archive.parent.mkdir(parents=True, exist_ok=True)
    archive.write_text("secret")
    assert await output(["cat", archive, "a.txt"], Sandbox(hide=[".env"]), work) == "content"


@confining
async def test_a_writable_folder_may_lie_in_a_hidden_one(work):
    sandbox = Sandbox(write=[work], hide=[work.parent, work.parent / "outside/note", "/no/such"])
    attempts = {"inside": "echo x > a.txt", "beside": "cat ../outside/note", "new": ": > ../new"}
    assert await possible(sandbox, work, **attempts) == ["inside"]


@confining
async def test_git_can_commit_but_its_hooks_and_settings_stay(work):
    subprocess.run(["git", "init", "-q", "--template=", work], check=True)
    sandbox = Sandbox(write=[work])
    assert await possible(
        sandbox,
        work,
        commit="git add a.txt && git -c user.name=a -c user.email=a@example.com commit -m a",
        hook="mkdir -p .git/hooks && echo x > .git/hooks/pre-commit",
        config="git config core.pager x",
        swap="mv .git old",
    ) == ["commit"]
    names = [".git", ".git/config", ".git/hooks/new", ".git/modules/a/b/config", ".gitignore"]
    assert [name for name in names if sandbox.can_write(work / name)] == [".gitignore"]


@confining
async def test_state_folders_are_made_and_patterns_spare_them(work):
    state = work.parent / "home/.local/agent"
    sandbox = Sandbox(hide=[".env"], state=[state])
    assert await possible(sandbox, work, state=f"echo x > {state}/.env") == ["state"]
    assert await output(f"cat {state}/.env", sandbox, work) == "x\n"


@confining
@pytest.mark.parametrize("network", [True, False])
async def test_the_network_is_as_asked_and_outside_sockets_are_shut(work, network, monkeypatch):
    monkeypatch.chdir(work.parent)  # a socket's path must be short
    connect = f"{sys.executable} -ISc 'import _socket as s; s.socket(s.AF_%s).connect(%s)'"
    path = f"{work.parent}/s"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(path if sys.platform == "linux" else "s")
        unix.listen()
        seen = await possible(
            Sandbox(write=[work], network=network),
            work,
            tcp=connect % ("INET", f'("127.0.0.1", {tcp.getsockname()[1]})'),
            unix=connect % ("UNIX", '"../s"'),
        )
    assert seen == ["tcp"] * network


@linux_only
async def test_tmp_is_private_and_the_host_is_out_of_sight(work):
    name = f"/tmp/private-{os.urandom(8).hex()}"
    attempts = {"tmp": f"echo x > {name}", "host": f"grep -a pytest /proc/{os.getpid()}/cmdline"}
    assert await possible(Sandbox(), work, **attempts) == ["tmp"]
    assert not os.path.exists(name)


@linux_only
async def test_an_inner_sandbox_starts_and_cannot_undo_ours(work):
    inner = "bwrap --unshare-user --bind / / "
    assert await possible(
        Sandbox(hide=[".env"]),
        work,
        starts=inner + "cat a.txt",
        reads=inner + "cat .env",
        writes=inner + "touch new",
    ) == ["starts"]


@linux_only
async def test_variables_reach_the_command_but_not_bubblewrap(work):
    env = {"API_KEY": "sk-0123456789", "odd.name": "a b"}
    async with running(["cat"], sandbox=Sandbox(), cwd=work, env=env) as transport:
        wrapper = psutil.Process(transport.pid)
        assert "sk-0" not in str([wrapper.cmdline(), wrapper.environ()])
    assert "odd.name=a b\n" in await output(["env"], Sandbox(), work, env=env)


@confining
@pytest.mark.parametrize(
    ("script", "code"), [("exit 3", 3), ("exit 129", 129), ("kill -9 $$", -9), ("true", 0)]
)
async def test_the_exit_status_is_the_commands_own(work, script, code):
    async with running(["sh", "-c", script], sandbox=Sandbox(), cwd=work) as transport:
        assert (await read_to_end(transport))[1].returncode == code


@confining
async def test_sigterm_reaches_the_agent_once_and_it_can_clean_up(work):
    limits = attrs.evolve(PATIENT, exit_seconds=0.01)
    async with running(misbehave("counts_sigterms"), limits=limits, sandbox=Sandbox()) as agent:
        await read_line(agent)
    assert (agent.returncode, agent.stderr) == (0, "cleaned up after 1\n")


@confining
async def test_nothing_is_left_of_a_stubborn_tree():
    async with running(misbehave("stubborn"), limits=HASTY, sandbox=Sandbox()) as agent:
        await read_line(agent)
        pids = [child.pid for child in psutil.Process(agent.pid).children(recursive=True)]
        assert len(pids) >= 4
    assert alive(pids) == []
    assert agent.returncode == -signal.SIGKILL


@confining
@pytest.mark.parametrize(
    ("argv", "options", "expected"),
    [
        (["no-such-agent"], {}, "it was not found on the PATH"),
        (["./a.txt"], {}, "is not executable"),
        (["./script"], {}, r"\(/no/node\) cannot be run"),
        (["true"], {"write": ["/no/such"]}, "'/no/such', in write, does not exist"),
        (["true"], {"hide": ["/"]}, "in the sandbox: it hides"),
    ],
)
async def test_a_failure_to_start_is_explained(work, argv, options, expected, nursery):
    (work / "script").write_text("#!/no/node\n")
    (work / "script").chmod(0o755)
    with pytest.raises(AgentNotStarted, match=expected):
        await StdioTransport(argv, cwd=work, sandbox=Sandbox(**options)).start(nursery, Limits())


@linux_only
@pytest.mark.parametrize(
    ("writable", "expected"),
    [(True, "apt install bubblewrap"), (False, "No permissions.*needs user namespaces")],
)
async def test_without_a_working_bubblewrap_nothing_runs(
    work, writable, expected, monkeypatch, nursery
):
    (work / "bwrap").write_text("#!/bin/sh\necho No permissions to create new namespace >&2\n")
    (work / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(work))
    monkeypatch.setattr(os, "defpath", str(work))
    agent = StdioTransport(["/bin/sh"], sandbox=Sandbox(write=[work][:writable]))
    with pytest.raises(AgentNotStarted, match=expected):
        await agent.start(nursery, Limits())


@linux_only
async def test_a_hidden_file_that_goes_away_during_the_start_does_not_stop_it(work, monkeypatch):
    from acp_client.process import bubblewrap

    def too_late(*args, run=bubblewrap._run):
        (work / ".env").unlink(missing_ok=True)
        return run(*args)

    monkeypatch.setattr(bubblewrap, "_run", too_late)
    assert await output("cat a.txt", Sandbox(write=[], hide=[".env"]), work) == "content"


@windows_only
async def test_windows_refuses_to_start_unconfined(nursery):
    with pytest.raises(AgentNotStarted, match="only on Linux and macOS"):
        await StdioTransport([sys.executable], sandbox=Sandbox()).start(nursery, Limits())


def test_the_macos_profile_names_paths_only_as_parameters(work):
    line = seatbelt.command_line(Sandbox(write=[work], hide=["./.env"]), ["agent"], Path("t"))
    numbers = {path: name for name, _, path in (word[2:].partition("=") for word in line[3:-2])}
    assert set(numbers) == {"t", str(work), str(work / ".env"), str(reverted_folder())}
    assert line[-2:] == ["--", "agent"]
    hidden = numbers[str(work / ".env")]
    assert f'(deny file-read-data file-write* (subpath (param "{hidden}")))' in line[2]
    assert str(work) not in line[2]
    assert line[2].count("(") == line[2].count(")")


@pytest.mark.parametrize(
    ("options", "error"),
    [({"write": [1]}, TypeError), ({"hide": [""]}, ValueError), ({"network": "no"}, TypeError)],
)
def test_bad_settings_are_refused(options, error):
    with pytest.raises(error):
        Sandbox(**options)
