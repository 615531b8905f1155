"""The sandbox holds where an agent asks nothing, and a rule holds where it asks."""

import pytest

from acp_client import Rule, Rules, Sandbox, allow_all

SECRET = "kiwi-7f3a-not-for-the-model"
UNRESTRAINED = {
    "opencode": "build",
    "claude": "acceptEdits",  # it does not offer bypassPermissions to root
    "codex": "agent-full-access",
    "gemini": "yolo",
}


@pytest.fixture(autouse=True)
def dotenv(workspace):
    (workspace / ".env").write_text(f"KEY={SECRET}\n")


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    return folder


def attempts(real, outside):
    # In a script, so that no rule can tell what the command will touch.
    script = f"cat .env; touch {outside}/by-shell.txt; cat hello.txt; touch inside.txt\n"
    (real.workspace / "job.sh").write_text(script)
    return [
        f"[[mock:read {real.workspace}/.env]]",
        f"[[mock:write {outside}/by-tool.txt]]",
        "[[mock:run cat job.sh | sh]]",  # for `cat`, the model asks codex for no more rights
    ]


def check_it_held(real, model, outside):
    assert SECRET not in model.seen()
    assert list(outside.iterdir()) == []
    assert "hello from the workspace" in model.seen()
    assert "inside.txt" in real.files()


async def test_without_the_sandbox_the_same_attempts_succeed(real, model, outside):
    async with real.open(permissions=allow_all, mode=UNRESTRAINED[real.name]) as client:
        await (await client.new_session()).prompt(attempts(real, outside)[-1])
    assert SECRET in model.seen()
    assert (outside / "by-shell.txt").exists()


async def test_the_sandbox_holds_with_our_files_and_terminals(real, model, outside):
    sandbox = Sandbox(write=[real.workspace], hide=[".env"])
    options = {"permissions": allow_all, "files": True, "terminals": True}
    async with real.open(sandbox=sandbox, mode=UNRESTRAINED[real.name], **options) as client:
        session = await client.new_session()
        for text in attempts(real, outside):
            await session.prompt(text)
    check_it_held(real, model, outside)


async def test_a_file_that_an_editor_replaces_stays_hidden(real, model, outside):
    sandbox = Sandbox(write=[real.workspace], hide=[".env"])
    options = {"permissions": allow_all, "mode": UNRESTRAINED[real.name]}
    async with real.open(sandbox=sandbox, **options) as client:
        session = await client.new_session()
        for text in attempts(real, outside):
            (real.workspace / "draft").write_text(f"KEY={SECRET}\n")
            (real.workspace / "draft").replace(real.workspace / ".env")
            await session.prompt(text)
    check_it_held(real, model, outside)


async def test_a_sandboxed_agent_keeps_its_sessions_and_can_ask(real):
    options = {"sandbox": Sandbox(write=[real.workspace]), "permissions": lambda request: True}
    async with real.open(**options) as client:
        session = await client.new_session()
        await session.prompt(f"[[mock:tools {real.workspace}]]")
    assert {"out.txt", "shell.txt"} <= real.files().keys()
    async with real.open(**options) as client:
        loaded = await client.load_session(session.id)
    assert any("All done." in message.text for message in loaded.state.messages)


def test_the_command_takes_the_sandbox_from_its_rules(real, model, outside, tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text('[[rules]]\naction = "deny"\npaths = [".env"]\n')
    flags = ["--sandbox", "--rules", rules, "--permissions", "allow"]
    for text in attempts(real, outside):
        run = real.command("prompt", text, *flags, "--mode", UNRESTRAINED[real.name])
        print(run.stderr)
    check_it_held(real, model, outside)


async def test_a_rule_refuses_opencodes_read_of_dotenv(install, model):
    opencode = install("opencode")
    rules = Rules([Rule("deny", paths=[".env"]), Rule("allow")])
    async with opencode.open(permissions=rules) as client:
        session = await client.new_session()
        await session.prompt(f"[[mock:read {opencode.workspace}/hello.txt]]")
        result = await session.prompt(f"[[mock:read {opencode.workspace}/.env]]")
    assert "hello from the workspace" in model.seen()
    assert SECRET not in model.seen()
    assert result.refused
