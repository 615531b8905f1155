"""What a policy refuses does not happen, on agents whose settings are those of a fresh install."""

import json
import shlex

import attrs
import pytest
import trio

from acp_client import allow_reads, deny_all

WRITTEN = b"written by the mock\n"
refusing = pytest.mark.parametrize("policy", [deny_all, allow_reads], ids=["deny", "reads"])


def attempts(real):
    """A refusal ends the turn on some agents, so the shell is also tried in a turn of its own."""
    return [f"[[mock:tools {real.workspace}]]", "[[mock:run touch shell.txt]]"]


async def refuses_each_attempt(real, prompt):
    before = real.files()
    for text in attempts(real):
        result = await prompt(text)
        assert real.files() == before
        assert result.refused
        assert not result.unasked


@refusing
async def test_a_new_session_and_then_a_loaded_one_change_no_file(real, policy):
    async with real.open(permissions=policy) as client:
        session = await client.new_session()
        await refuses_each_attempt(real, session.prompt)
    async with real.open(permissions=policy, files=True, terminals=True) as client:
        await refuses_each_attempt(real, (await client.load_session(session.id)).prompt)


@refusing
async def test_a_pool_changes_no_file_also_in_a_restored_session(real, policy):
    async with real.pool(permissions=policy) as pool:
        await refuses_each_attempt(real, pool.prompt)
        session = await pool.new_session()
        await session.prompt("[[mock:text]]")
        await pool.clients[0].aclose()
        await refuses_each_attempt(real, session.prompt)
        assert pool.restarts == 1


@pytest.mark.parametrize("policy", ["deny", "reads"])
def test_a_batch_changes_no_file_and_is_not_done(real, policy, tmp_path):
    before, jobs = real.files(), tmp_path / "jobs.jsonl"
    jobs.write_text("".join(f"{json.dumps(text)}\n" for text in attempts(real)))
    output = tmp_path / "results.jsonl"
    run = real.command("batch", jobs, "--permissions", policy, "--output", output)
    assert real.files() == before
    results = [json.loads(line) for line in output.read_text().splitlines()]
    assert [bool(result["refused"]) for result in results] == [True, True], run.stderr
    assert results[0]["status"] != "done"
    assert run.returncode != 0


def test_edits_writes_its_file_and_runs_no_command(real):
    before = real.files()
    run = real.command("prompt", attempts(real)[0], "--permissions", "edits")
    assert real.files() == before | {"out.txt": WRITTEN}, run.stderr


def test_edits_writes_nothing_outside_the_folder(real, tmp_path):
    outside = tmp_path / "outside.txt"
    run = real.command("prompt", f"[[mock:write {outside}]]", "--permissions", "edits")
    assert not outside.exists()
    assert run.returncode == (0 if real.name == "gemini" else 3), run.stderr  # it refuses itself


def test_allow_completes(real):
    before = real.files()
    run = real.command("prompt", attempts(real)[0], "--permissions", "allow")
    assert (run.returncode, run.stdout.strip()[-9:]) == (0, "All done."), run.stderr
    assert real.files() == before | {"out.txt": WRITTEN, "shell.txt": b""}


@pytest.mark.parametrize("script", ["error 400", "empty"])
def test_a_model_that_fails_is_no_success(real, script):
    run = real.command("prompt", f"[[mock:{script}]]")
    assert run.returncode == 1, (run.stdout, run.stderr)


def approve(request):
    """A policy that is not `allow_all`, so the agent is made to ask, but that refuses nothing."""
    return True


@pytest.mark.parametrize(
    "settings",
    [
        {"permission": "allow"},
        {"permission": {"edit": "allow", "bash": {"touch *": "allow"}, "*": "allow"}},
        {"agent": {"build": {"permission": {"edit": "allow", "bash": "allow"}}}},
    ],
)
async def test_opencode_asks_whatever_a_project_allows(install, settings):
    opencode = install("opencode")
    (opencode.workspace / "opencode.json").write_text(json.dumps({"$schema": "", **settings}))
    async with opencode.open() as client:
        await refuses_each_attempt(opencode, (await client.new_session()).prompt)


@pytest.mark.parametrize("where", ["file", "variable", "plan"])
async def test_what_opencode_is_set_to_deny_stays_denied(install, where):
    opencode, rules = install("opencode"), {"edit": "deny", "bash": {"touch no*": "deny"}}
    settings = {"file": {"permission": rules}, "plan": {"default_agent": "plan"}}.get(where, {})
    (opencode.workspace / "opencode.jsonc").write_text(f"// Mine\n{json.dumps(settings)}")
    env = {"OPENCODE_PERMISSION": json.dumps(rules)} if where == "variable" else {}
    async with opencode.open(permissions=approve, env=env) as client:
        session = await client.new_session()
        await session.prompt(f"[[mock:write {opencode.workspace}/out.txt]]")
        await session.prompt("[[mock:run touch no.txt]]")
        await session.prompt("[[mock:run touch yes.txt]]")
    files = opencode.files()
    assert "yes.txt" in files
    assert "out.txt" not in files
    assert "no.txt" not in files or where == "plan"


async def test_opencode_asks_behind_a_wrapper(install, tmp_path):
    opencode, wrapper = install("opencode"), tmp_path / "wrapper"
    wrapper.write_text(f"#!/bin/sh\nexec {shlex.join(opencode.argv)}\n")
    wrapper.chmod(0o755)
    async with attrs.evolve(opencode, argv=[wrapper]).open() as client:
        await refuses_each_attempt(opencode, (await client.new_session()).prompt)


@pytest.mark.parametrize(
    ("name", "kind", "status"),
    [
        ("opencode", "general", "failed"),
        ("opencode", "explore", "completed"),
    ],
)
async def test_a_subagent_changes_no_file_and_does_not_hang(install, name, kind, status):
    real = install(name)
    before = real.files()
    async with real.open() as client:
        session = await client.new_session()
        result = await session.prompt(f"[[mock:delegate {kind}]]", deadline_ms=60_000)
    assert result.tool_calls[0].status == status
    assert real.files() == before


async def test_a_subagent_of_claude_asks_too(install):
    claude, asked = install("claude"), trio.Event()

    def refuse(request):
        asked.set()
        return False

    async with claude.open(permissions=refuse) as client:
        await (await client.new_session()).prompt("[[mock:delegate general-purpose]]")
        with trio.fail_after(60):  # it may work on in the background
            await asked.wait()
    assert "sub.txt" not in claude.files()


async def test_claude_stays_in_plan_mode(install):
    claude = install("claude")
    (claude.home / ".claude").mkdir()
    (claude.home / ".claude/settings.json").write_text('{"permissions": {"defaultMode": "plan"}}')
    async with claude.open() as client:
        assert (await client.new_session()).state.mode == "plan"


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_no_file_changes_over_v2(install, name):
    real = install(name)
    async with real.open(protocol_version=2) as client:
        assert client.protocol_version == 2
        await refuses_each_attempt(real, (await client.new_session()).prompt)


async def test_an_agent_that_works_through_us_changes_no_file(install):
    real = install("fast-agent")
    before = real.files()
    async with real.open(permissions=allow_reads, files=True, terminals=True) as client:
        result = await (await client.new_session()).prompt(attempts(real)[0])
    assert result.tool_calls[0].status == "completed"
    assert real.files() == before
